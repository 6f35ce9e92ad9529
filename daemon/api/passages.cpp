#include "daemon/api/passages.h"

#include <fmt/core.h>

#include <algorithm>

#include "daemon/api/error.h"
#include "daemon/api/fields.h"
#include "model/work/budget.h"

namespace diemux::api {
namespace {

using chat::Part;
using chat::Unfit;
using Tokens = std::vector<engine::Token>;

// Only the template's own text can spell a control token.
Tokens fill_template(const ModelTraits& model, std::string_view question,
                     std::string_view document) {
  std::string_view rest = model.language.rerank_template;
  if (rest.empty()) {
    throw Unfit(Part::kModel, "cannot rerank: its file has no rerank template. Convert it again");
  }
  constexpr std::string_view kQuestion = "{query}";
  constexpr std::string_view kDocument = "{document}";
  std::string text;
  std::vector<std::pair<std::size_t, std::size_t>> inserted;
  for (std::size_t at = 0;
       (at = std::min(rest.find(kQuestion), rest.find(kDocument))) < rest.size();) {
    text += rest.substr(0, at);
    const bool is_question = rest.substr(at).starts_with(kQuestion);
    const std::size_t start = text.size();
    text += is_question ? question : document;
    inserted.emplace_back(start, text.size());
    rest.remove_prefix(at + (is_question ? kQuestion : kDocument).size());
  }
  text += rest;
  return model.language.tokenizer.encode_prompt(text, [&](std::size_t offset, std::size_t size) {
    return std::ranges::none_of(inserted, [&](const auto& range) {
      return offset < range.second && offset + size > range.first;
    });
  });
}

Tokens tokens_of(const Passages& passages, std::size_t index, const ModelTraits& model) {
  if (const auto* ids = std::get_if<Tokens>(&passages.texts[index])) {
    if (std::ranges::all_of(*ids, [&](engine::Token id) { return id < model.vocabulary; }))
      return *ids;
    throw Unfit(
        Part::kPrompt,
        fmt::format(
            "must hold token ids below {}. If they are another model's, send the text instead",
            model.vocabulary),
        index);
  }
  const auto& text = std::get<std::string>(passages.texts[index]);
  const std::size_t bytes = text.size() + (passages.question ? passages.question->size() : 0);
  if (bytes > max_text_bytes(model.context)) {
    throw TooLong(Part::kPrompt, bytes, "bytes of text", model.context, index);
  }
  const text::Tokenizer& tokenizer = model.language.tokenizer;
  if (!passages.question) return tokenizer.encode_passage(text);
  return model.description.is_bidirectional ? tokenizer.encode_pair(*passages.question, text).tokens
                                            : fill_template(model, *passages.question, text);
}

}  // namespace

std::vector<Prepared> prepare_passages(const Passages& passages, const ModelTraits& model) {
  const std::uint32_t width = model.description.width;
  if (passages.dimensions > width) {
    throw field_error("dimensions", fmt::format("must be at most {} for this model", width));
  }
  const std::uint32_t dimensions = passages.question ? 0 : passages.dimensions.value_or(width);
  std::vector<Prepared> all;
  for (std::size_t index = 0; index < passages.texts.size(); ++index) {
    work::check_now();
    Tokens tokens = tokens_of(passages, index, model);
    if (tokens.empty()) throw Unfit(Part::kPrompt, "is empty", index);
    if (tokens.size() > model.context) {
      throw TooLong(Part::kPrompt, tokens.size(), "tokens", model.context, index);
    }
    Choice choice(
        {.prompt_tokens = static_cast<std::uint32_t>(tokens.size()), .dimensions = dimensions}, {},
        model.language.tokenizer);
    all.push_back({{.prompt = std::move(tokens), .max_tokens = 1}, std::move(choice)});
  }
  return all;
}

}  // namespace diemux::api
