#include "model/convert/splits.h"

#include <algorithm>
#include <map>

namespace diemux::convert {
namespace {

// A normalizer or pre-tokenizer is nothing, one step, or a sequence of steps.
std::vector<Json> steps_of(const Json& stage, const std::string& list) {
  if (!stage) return {};
  return stage["type"].string() == "Sequence" ? stage[list].items() : std::vector{stage};
}

bool is_byte_level(const Json& step, bool splits) {
  return step["type"].string() == "ByteLevel" && !step["add_prefix_space"].flag_or(true) &&
         step["use_regex"].flag_or(true) == splits;
}

// Empty if the split is not one that we know.
std::string name_split(const std::vector<Json>& steps) {
  static const std::map<std::string, std::string> patterns{
      {R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|)"
       R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
       "llama-bpe"},
      {R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}|)"
       R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
       "qwen2"},
      {R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}|)"
       R"( ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
       "qwen35"},
      {R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|)"
       R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N}|)"
       R"( ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
       "tekken"},
      {R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
       R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?|)"
       R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
       R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?|\p{N}{1,3}|)"
       R"( ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
       "gpt-4o"},
  };
  if (steps.size() == 1 && is_byte_level(steps[0], true)) return "gpt-2";
  if (steps.size() != 2) return "";
  const Json& first = steps[0];
  if (first.equals(R"({"type": "Digits", "individual_digits": true})") &&
      is_byte_level(steps[1], true))
    return "smollm";
  if (first["type"].string() != "Split" || first["behavior"].string() != "Isolated" ||
      first["invert"].flag_or(false) || !is_byte_level(steps[1], false)) {
    return "";
  }
  const auto found = patterns.find(first["pattern"]["Regex"].string_or(""));
  return found == patterns.end() ? "" : found->second;
}

bool has_added_token(const Json& tokenizer, std::string_view text) {
  return std::ranges::any_of(tokenizer["added_tokens"].items(), [text](const Json& entry) {
    return entry["content"].string() == text;
  });
}

bool marks_spaces(const Json& step) {
  return step.equals(R"({"type": "Replace", "pattern": {"String": " "}, "content": "▁"})");
}

}  // namespace

std::string byte_level_split(const Json& tokenizer) {
  std::string split = name_split(steps_of(tokenizer["pre_tokenizer"], "pretokenizers"));
  if (split.empty())
    tokenizer["pre_tokenizer"].refuse(
        "only the splits gpt-2, smollm, llama-bpe, qwen2, qwen35, tekken, gpt-4o and glm4 are "
        "supported");
  // The two cut text alike.
  if (split == "llama-bpe" && has_added_token(tokenizer, "[gMASK]")) split = "glm4";
  // GGUF has no keys for these two: the split's name implies them.
  const std::vector<Json> normalizers = steps_of(tokenizer["normalizer"], "normalizers");
  const bool is_nfc = normalizers.size() == 1 && normalizers[0]["type"].string() == "NFC";
  if (split.starts_with("qwen") ? !is_nfc : !normalizers.empty()) {
    tokenizer["normalizer"].refuse("the split " + split +
                                   (split.starts_with("qwen") ? " implies NFC" : " implies none"));
  }
  const Json whole_words = tokenizer["model"]["ignore_merges"];
  const bool merges_all = split == "gpt-2" || split == "smollm" || split.starts_with("qwen");
  if (whole_words.flag_or(false) == merges_all)
    whole_words.refuse("the split " + split + " implies otherwise");
  return split;
}

bool adds_space_prefix(const Json& tokenizer) {
  const std::vector<Json> normalizers = steps_of(tokenizer["normalizer"], "normalizers");
  const std::vector<Json> splits = steps_of(tokenizer["pre_tokenizer"], "pretokenizers");
  if (normalizers.empty() && splits.size() == 1 && splits[0]["type"].string() == "Metaspace" &&
      splits[0]["replacement"].string() == "▁" && !splits[0]["split"].flag_or(true)) {
    return splits[0]["prepend_scheme"].string_or("always") != "never";
  }
  if (!splits.empty())
    tokenizer["pre_tokenizer"].refuse("SentencePiece does not cut text that way");
  const bool prepends =
      !normalizers.empty() && normalizers.front().equals(R"({"type": "Prepend", "prepend": "▁"})");
  if (normalizers.size() != (prepends ? 2 : 1) || !marks_spaces(normalizers.back())) {
    tokenizer["normalizer"].refuse("only marking spaces with ▁ is supported");
  }
  return prepends;
}

bool is_gemma_style(const Json& tokenizer) {
  const std::vector<Json> normalizers = steps_of(tokenizer["normalizer"], "normalizers");
  const std::vector<Json> splits = steps_of(tokenizer["pre_tokenizer"], "pretokenizers");
  // It would cut at spaces, but by then there are none.
  return normalizers.size() == 1 && marks_spaces(normalizers[0]) && splits.size() == 1 &&
         splits[0]["type"].string() == "Split" && !splits[0]["invert"].flag_or(false) &&
         splits[0]["pattern"]["String"].string_or("") == " ";
}

BertNormalizer bert_normalizer(const Json& tokenizer) {
  if (!tokenizer["pre_tokenizer"].equals(R"({"type": "BertPreTokenizer"})")) {
    tokenizer["pre_tokenizer"].refuse("WordPiece needs BERT's");
  }
  const Json normalizer = tokenizer["normalizer"];
  if (normalizer["type"].string_or("") != "BertNormalizer" ||
      !normalizer["clean_text"].flag_or(true) ||
      !normalizer["handle_chinese_chars"].flag_or(true)) {
    normalizer.refuse("WordPiece needs BERT's, with clean_text and handle_chinese_chars");
  }
  const bool lowercases = normalizer["lowercase"].flag_or(true);
  return {lowercases, normalizer["strip_accents"].flag_or(lowercases)};
}

}  // namespace diemux::convert
