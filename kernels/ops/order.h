#pragma once

// The order of a product's sums. It depends on the unsplit matrix alone, so that 2, 4 or 8 dies can
// each take whole branches of the tree and still give one die's bits.
//
// The columns are cut into eight slices, and the slices' sums are added pairwise. A row's experts
// are treated alike: eight runs of expert numbers, each summed from its lowest number up.

#include <cstdint>

#include "kernels/ops/portable.h"

namespace diemux::kernels {

inline constexpr std::uint32_t kSlices = 8;
inline constexpr std::uint32_t kUnitColumns = 32;
inline constexpr std::uint32_t kSliceBlockUnits = 8;

// Slices begin where a block of any weight type does. A narrow matrix has empty ones.
DIEMUX_PORTABLE std::uint32_t slice_start(std::uint32_t units, std::uint32_t slice) {
  const std::uint32_t blocks = (units + kSliceBlockUnits - 1) / kSliceBlockUnits;
  const std::uint32_t start = slice * blocks / kSlices * kSliceBlockUnits;
  return start < units ? start : units;
}

// Only such a matrix is shared out by columns.
DIEMUX_PORTABLE bool has_every_slice(std::uint32_t columns) {
  return columns > (kSlices - 1) * kSliceBlockUnits * kUnitColumns;
}

// Where a delta net puts each value head among its outputs: see DeltaNet::bundled_keys. The counts
// are powers of two, since divisions would add 2 us to each layer on a K80.
struct HeadOrder {
  std::uint32_t key_bits;  // With none, every head keeps its place.
  std::uint32_t bundle_bits;
  std::uint32_t values_of_key;

  DIEMUX_PORTABLE std::uint32_t place_of(std::uint32_t value_head) const {
    const std::uint32_t bundle = (value_head & ((1U << key_bits) - 1)) >> bundle_bits;
    return ((bundle * values_of_key + (value_head >> key_bits)) << bundle_bits) +
           (value_head & ((1U << bundle_bits) - 1));
  }
};

DIEMUX_PORTABLE std::uint32_t slice_of_expert(std::uint32_t expert, std::uint32_t experts) {
  return expert * kSlices / experts;
}

// `sums[s * stride]` is slice s's.
DIEMUX_PORTABLE float sum_slices(const float* sums, std::uint32_t stride = 1) {
  const auto pair = [&](std::uint32_t s) { return sums[s * stride] + sums[(s + 1) * stride]; };
  return (pair(0) + pair(2)) + (pair(4) + pair(6));
}

// Keeps the sums in registers, which an index would not.
DIEMUX_PORTABLE void add_to_slice(float (&sums)[kSlices], std::uint32_t slice, float term) {
  DIEMUX_UNROLL
  for (std::uint32_t s = 0; s < kSlices; ++s) sums[s] += s == slice ? term : 0;
}

}  // namespace diemux::kernels
