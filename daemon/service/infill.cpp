#include "daemon/service/infill.h"

#include <array>
#include <string_view>

namespace diemux::service {
namespace {

struct Spellings {
  std::string_view prefix, suffix, middle, repository, file, padding;
};

// Qwen's and StarCoder's.
constexpr std::array<Spellings, 2> kFamilies = {{
    {"<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|repo_name|>", "<|file_sep|>",
     "<|fim_pad|>"},
    {"<fim_prefix>", "<fim_suffix>", "<fim_middle>", "<repo_name>", "<file_sep>", "<fim_pad>"},
}};

}  // namespace

std::optional<InfillMarkers> find_infill_markers(const text::Tokenizer& tokenizer) {
  const auto find = [&tokenizer](std::string_view spelling) -> std::optional<text::Token> {
    const std::vector<text::Token> tokens = tokenizer.encode_prompt(spelling);
    if (tokens.empty() || tokenizer.spelling(tokens.back()) != spelling) return std::nullopt;
    return tokens.back();
  };
  for (const Spellings& family : kFamilies) {
    const auto prefix = find(family.prefix);
    const auto suffix = find(family.suffix);
    const auto middle = find(family.middle);
    if (!prefix || !suffix || !middle) continue;
    InfillMarkers markers{*prefix, *suffix, *middle, find(family.repository), find(family.file)};
    for (const auto end : {markers.repository, markers.file, find(family.padding)}) {
      if (end) markers.ends.push_back(*end);
    }
    return markers;
  }
  return std::nullopt;
}

}  // namespace diemux::service
