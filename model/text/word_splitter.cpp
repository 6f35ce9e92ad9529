#include "model/text/word_splitter.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <fmt/core.h>
#include <pcre2.h>

#include <stdexcept>
#include <string>

#include "model/gguf/io.h"

namespace diemux::text {
namespace {

// The patterns that the models publish in tokenizer.json.
constexpr std::string_view kGpt2 =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
constexpr std::string_view kLlama3 =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwen2 = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
                                    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwen35 =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N})"
    R"(| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kTekken =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kGpt4o =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

const SplitRule& find_rule(std::string_view name) {
  static const SplitRule kRules[] = {
      {.name = "gpt-2", .patterns = {kGpt2}},
      {.name = "llama-bpe", .patterns = {kLlama3}, .keeps_known_words = true, .adds_bos = true},
      {.name = "qwen2", .patterns = {kQwen2}, .normalizes = true},
      {.name = "qwen35", .patterns = {kQwen35}, .normalizes = true},
      {.name = "deepseek-r1-qwen", .patterns = {kQwen2}, .normalizes = true},
      {.name = "tekken", .patterns = {kTekken}, .keeps_known_words = true, .adds_bos = true},
      {.name = "pixtral", .patterns = {kTekken}, .keeps_known_words = true, .adds_bos = true},
      {.name = "gpt-4o", .patterns = {kGpt4o}, .keeps_known_words = true},
      {.name = "glm4", .patterns = {kLlama3}, .keeps_known_words = true},
      {.name = "smollm", .patterns = {R"(\p{N})", kGpt2}},
  };
  std::string known;
  for (const SplitRule& rule : kRules) {
    if (rule.name == name) return rule;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", rule.name);
  }
  if (name.empty()) {
    throw std::runtime_error(
        "the model does not say how to split text (tokenizer.ggml.pre); use a newer conversion");
  }
  throw std::runtime_error(fmt::format("the tokenizer split '{}' is not supported; these are: {}",
                                       gguf::printable(name), known));
}

// PCRE2's \s also matches U+180E, which is no longer white space to the reference tokenizer.
std::string with_unicode_spaces(std::string_view pattern) {
  std::string result;
  for (std::size_t at = 0; at < pattern.size(); ++at) {
    if (const std::string_view pair = pattern.substr(at, 2); pair == "\\s" || pair == "\\S") {
      result += pattern[++at] == 's' ? "\\p{White_Space}" : "\\P{White_Space}";
    } else {
      result += pattern[at];
    }
  }
  return result;
}

PCRE2_SPTR units(std::string_view text) {
  return reinterpret_cast<PCRE2_SPTR>(text.data());
}

}  // namespace

struct WordSplitter::Scratch {
  std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match{
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  std::unique_ptr<pcre2_match_context, void (*)(pcre2_match_context*)> context{
      pcre2_match_context_create(nullptr), pcre2_match_context_free};
};

WordSplitter::WordSplitter(std::string_view name) : rule_(find_rule(name)) {
  for (const std::string_view published : rule_.patterns) {
    const std::string pattern = with_unicode_spaces(published);
    int error = 0;
    PCRE2_SIZE offset = 0;
    patterns_.emplace_back(pcre2_compile(units(pattern), pattern.size(), PCRE2_UTF | PCRE2_UCP,
                                         &error, &offset, nullptr),
                           pcre2_code_free);
    if (!patterns_.back()) {
      throw std::runtime_error(fmt::format("PCRE2 cannot compile a split: error {}", error));
    }
  }
}

void WordSplitter::split(std::string_view text, const Visit& visit) const {
  Scratch scratch;
  if (!scratch.match || !scratch.context) throw std::bad_alloc();
  // The patterns backtrack once over a run of spaces, which may be longer than the usual limit.
  pcre2_set_match_limit(scratch.context.get(), UINT32_MAX);
  split(text, 0, scratch, visit);
}

void WordSplitter::split(std::string_view text, std::size_t stage, Scratch& scratch,
                         const Visit& visit) const {
  if (text.empty()) return;
  if (stage == patterns_.size()) return visit(text);
  for (std::size_t at = 0; at < text.size();) {
    // Checking the UTF-8 on every call would take quadratic time.
    const int result = pcre2_match(patterns_[stage].get(), units(text), text.size(), at,
                                   PCRE2_NO_UTF_CHECK, scratch.match.get(), scratch.context.get());
    if (result == PCRE2_ERROR_NOMATCH) return split(text.substr(at), stage + 1, scratch, visit);
    if (result < 0) throw std::runtime_error(fmt::format("PCRE2 failed with error {}", result));
    const std::size_t begin = pcre2_get_ovector_pointer(scratch.match.get())[0];
    const std::size_t end = pcre2_get_ovector_pointer(scratch.match.get())[1];
    split(text.substr(at, begin - at), stage + 1, scratch, visit);
    split(text.substr(begin, end - begin), stage + 1, scratch, visit);
    at = end;
  }
}

}  // namespace diemux::text
