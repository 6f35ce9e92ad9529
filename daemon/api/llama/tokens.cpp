#include <nlohmann/json.hpp>

#include "daemon/api/llama/llama.h"
#include "daemon/api/openai/conversation.h"
#include "daemon/api/openai/openai.h"
#include "daemon/api/openai/printer.h"
#include "daemon/api/prompt.h"
#include "daemon/api/reading.h"
#include "model/text/utf8.h"

namespace diemux::api::llama {
namespace {

using engine::Token;

struct Manner {
  bool adds_bos = true;
  bool reads_controls = true;
  bool with_pieces = false;
};

std::vector<Token> tokens_of(const Query& query, const ModelTraits& model, const Manner& manner) {
  const text::Tokenizer& tokenizer = model.language.tokenizer;
  // This also refuses a text that is far too long.
  std::vector<Token> tokens = prompt_of(query.inputs[0], query.options, model).tokens;
  const auto* text = std::get_if<std::string>(&query.inputs[0]);
  if (text == nullptr) return tokens;
  if (!manner.reads_controls) {
    tokens = tokenizer.encode_prompt(*text, [](std::size_t, std::size_t) { return false; });
  }
  if (manner.adds_bos || tokens.empty() || tokens[0] != tokenizer.bos()) return tokens;
  const bool is_typed = manner.reads_controls && text->starts_with(tokenizer.spelling(tokens[0]));
  if (!is_typed) tokens.erase(tokens.begin());
  return tokens;
}

// Part of a character is given as its bytes.
Json piece_of(std::string_view spelling) {
  if (text::find_invalid_utf8(spelling) == std::string::npos) return spelling;
  return std::vector<std::uint8_t>(spelling.begin(), spelling.end());
}

// llama.cpp calls the text `content` and adds no BOS; vLLM calls it `prompt` and adds one.
Parsed parse_tokenize(const Fields& body) {
  const bool is_llamas = body.has("content");
  const Manner manner{
      .adds_bos = body.flag(is_llamas ? "add_special" : "add_special_tokens").value_or(!is_llamas),
      .reads_controls = body.flag("parse_special").value_or(true),
      .with_pieces = body.flag("with_pieces").value_or(false)};
  Parsed parsed{.query = {.model = body.text("model").value_or("")}};
  if (body.has("messages")) {
    parsed.query.inputs.emplace_back(openai::read_conversation(body));
  } else {
    parsed.query.inputs.emplace_back(body.required_text(is_llamas ? "content" : "prompt"));
  }
  parsed.answer = [manner](const Query& query, const ModelTraits& model) {
    Json list = Json::array();
    for (const Token token : tokens_of(query, model, manner)) {
      if (manner.with_pieces) {
        list.push_back(
            {{"id", token}, {"piece", piece_of(model.language.tokenizer.spelling(token))}});
      } else {
        list.push_back(token);
      }
    }
    const std::size_t count = list.size();
    return json_response(
        {{"tokens", std::move(list)}, {"count", count}, {"max_model_len", model.context}});
  };
  return parsed;
}

http::Response detokenize(const Query& query, const ModelTraits& model) {
  std::string text;
  for (const Token token : prompt_of(query.inputs[0], query.options, model).tokens) {
    text += model.language.tokenizer.spelling(token);
  }
  return json_response({{"content", text}, {"prompt", text}});
}

Parsed parse_detokenize(const Fields& body) {
  std::optional<std::vector<Token>> tokens = token_ids(body["tokens"]);
  if (!tokens) body.reject("tokens", "must be a list of token ids");
  return {.query = {.model = body.text("model").value_or(""), .inputs = {std::move(*tokens)}},
          .answer = detokenize};
}

http::Response describe_tokenizer(const Query& /*query*/, const ModelTraits& model) {
  const text::Tokenizer& tokenizer = model.language.tokenizer;
  const auto spelling = [&tokenizer](std::optional<Token> token) {
    return token ? Json(tokenizer.spelling(*token)) : Json();
  };
  return json_response({{"bos_token", spelling(tokenizer.bos())},
                        {"eos_token", spelling(tokenizer.eos())},
                        {"model_max_length", model.context}});
}

std::string name_of_tokens(chat::Part part, std::size_t /*index*/) {
  return part == chat::Part::kPrompt ? "tokens" : usual_name_of(part);
}

}  // namespace

const Dialect kTokenize{parse_tokenize, openai::name_of, openai::describe, openai::refusal};
const Dialect kDetokenize{parse_detokenize, name_of_tokens, openai::describe, openai::refusal};
const Dialect kTokenizerInfo{[](const Fields&) { return Parsed{.answer = describe_tokenizer}; },
                             openai::name_of, openai::describe, openai::refusal};

}  // namespace diemux::api::llama
