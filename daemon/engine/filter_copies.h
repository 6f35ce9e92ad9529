#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/ops/ring.h"

namespace diemux::engine {

// The filters of one step's outputs. They are copied, since a guess changes its sequence's lists
// before the step is written. Allocates only in reserve().
class FilterCopies {
 public:
  void reserve(std::uint32_t vocabulary) {
    filters_.reserve(kernels::kMaxDecodeRows);
    adjustments_.reserve(std::size_t{kernels::kMaxDecodeRows} * kernels::kMaxAdjustments);
    masks_.reserve(std::size_t{kernels::kMaxDecodeRows} * (vocabulary / 32 + 1));
  }
  void clear() {
    filters_.clear();
    adjustments_.clear();
    masks_.clear();
  }

  // Gives `span` one more output. No other span has had one since its last.
  void add_output(kernels::SpanInput& span, const kernels::Filter& filter) {
    filters_.push_back({append(adjustments_, filter.adjustments), append(masks_, filter.mask)});
    span.filters = std::span(filters_).last(++span.output_count);
  }

 private:
  template <typename T>
  static std::span<const T> append(std::vector<T>& store, std::span<const T> values) {
    store.insert(store.end(), values.begin(), values.end());
    return std::span(store).last(values.size());
  }

  std::vector<kernels::Filter> filters_;
  std::vector<kernels::Adjustment> adjustments_;
  std::vector<std::uint32_t> masks_;
};

}  // namespace diemux::engine
