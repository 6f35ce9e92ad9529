#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "model/convert/recipe.h"
#include "model/layout/layout.h"

namespace diemux::convert {

// Finds each GGUF tensor in a checkpoint, and keeps track of what has not been asked for.
class RecipeBook {
 public:
  // `verdict_tokens` are the rows of the head that a decoder which reranks keeps.
  RecipeBook(const Checkpoint& checkpoint, std::vector<std::uint64_t> verdict_tokens);

  bool has_head() const { return tensors_.contains(head_); }
  // config.json is no guide: many fine-tunes name an MTP head that they did not save.
  std::uint32_t count_mtp_layers() const;
  Recipe find(const layout::Shape& shape, const layout::Weight& weight);
  // Throws if a tensor that could change the model's text output has not been used.
  void require_all_used(const layout::Shape& shape) const;

 private:
  using Extents = std::vector<std::uint64_t>;

  // The first that makes a tensor's name with `rest`, or else the first.
  std::string choose_prefix(std::initializer_list<const char*> prefixes, const char* rest) const;
  std::string prefix_of(const layout::Shape& shape, const layout::Weight& weight) const;
  // What the names of the tensors that are not needed begin with.
  std::vector<std::string> ignored_prefixes(const layout::Shape& shape) const;

  const StoredTensor& take(const std::string& name, const Extents& shape, bool is_packed = false);
  // These complete a recipe that has the result's rows and columns.
  void take_experts(const layout::Shape& shape, const layout::Weight& weight, Recipe& recipe);
  void take_gpt_oss_experts(const layout::Shape& shape, const layout::Weight& weight,
                            Recipe& recipe);
  void take_latent_heads(const layout::Shape& shape, const layout::Weight& weight, Recipe& recipe);
  void take_whole(const layout::Shape& shape, const layout::Weight& weight, Recipe& recipe);

  std::string source_;
  std::map<std::string, StoredTensor> tensors_;
  std::vector<std::uint64_t> verdict_tokens_;
  std::string trunk_;  // What the language model's names begin with.
  std::string mtp_;    // And those of its head for multi-token prediction.
  std::string head_;
  std::set<std::string> used_;
};

}  // namespace diemux::convert
