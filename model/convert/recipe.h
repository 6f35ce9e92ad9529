#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "model/convert/safetensors.h"
#include "model/layout/layout.h"

namespace diemux::convert {

// How to make one GGUF tensor out of a checkpoint's.
struct Recipe {
  // One matrix: the whole tensor, or one expert.
  struct Part {
    const StoredTensor* tensor;
    std::uint64_t first_row;
  };
  enum class Change { kNone, kAddOne, kNegatedExp };

  std::vector<Part> parts;
  std::uint64_t rows = 1;  // Of each part.
  std::uint64_t columns = 0;
  // Where each row and column comes from. Empty if they stay in place.
  std::vector<std::uint64_t> row_order;
  std::vector<std::uint64_t> column_order;
  Change change = Change::kNone;

  // Fills `values` with whole rows of the result, from `first_row` of `part`.
  void read(const Part& part, std::uint64_t first_row, std::span<float> values) const;
};

// Finds each GGUF tensor in a checkpoint, and keeps track of what has not been asked for.
class RecipeBook {
 public:
  explicit RecipeBook(const Checkpoint& checkpoint);

  bool has_head() const { return tensors_.contains("lm_head.weight"); }
  // config.json is no guide: many fine-tunes name an MTP head that they did not save.
  std::uint32_t count_mtp_layers() const;
  Recipe find(const layout::Shape& shape, const layout::Weight& weight);
  // Throws if a tensor that could change the model's text output has not been used.
  void require_all_used() const;

 private:
  std::string prefix_of(const layout::Shape& shape, const layout::Weight& weight) const;
  const StoredTensor& take(const std::string& name, const std::vector<std::uint64_t>& shape);
  std::vector<Recipe::Part> take_experts(const layout::Weight& weight, const std::string& prefix);

  std::string source_;
  std::map<std::string, StoredTensor> tensors_;
  std::string trunk_;  // What the language model's names begin with.
  std::string mtp_;    // And those of its head for multi-token prediction.
  std::set<std::string> used_;
};

}  // namespace diemux::convert
