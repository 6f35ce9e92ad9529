#pragma once

// Cuts text into the words within which byte-level BPE merges.

#include <functional>
#include <memory>
#include <string_view>
#include <vector>

struct pcre2_real_code_8;

namespace diemux::text {

struct SplitRule {
  std::string_view name;                   // As in tokenizer.ggml.pre.
  std::vector<std::string_view> patterns;  // Each cuts the pieces of the one before.
  bool normalizes = false;                 // To NFC, first.
  bool keeps_known_words = false;          // A word that is a token is not merged from its bytes.
  bool adds_bos = false;
};

class WordSplitter {
 public:
  using Visit = std::function<void(std::string_view word)>;

  // Throws std::runtime_error if there is no rule of this name.
  explicit WordSplitter(std::string_view name);

  const SplitRule& rule() const { return rule_; }
  // `text` must be valid UTF-8.
  void split(std::string_view text, const Visit& visit) const;

 private:
  struct Scratch;
  void split(std::string_view text, std::size_t stage, Scratch& scratch, const Visit& visit) const;

  const SplitRule& rule_;
  std::vector<std::unique_ptr<pcre2_real_code_8, void (*)(pcre2_real_code_8*)>> patterns_;
};

}  // namespace diemux::text
