#include <fmt/format.h>
#include <openssl/evp.h>

#include <nlohmann/json.hpp>

#include "daemon/api/ollama/printer.h"
#include "daemon/api/openai/printer.h"
#include "daemon/api/reading.h"
#include "daemon/api/retrieval/collector.h"
#include "daemon/api/retrieval/retrieval.h"

namespace diemux::api::retrieval {
namespace {

enum class Form : std::uint8_t { kOpenAi, kOpenAiBase64, kOllama, kOllamaSingle };

std::string quoted_base64(const std::vector<float>& values) {
  const std::size_t bytes = values.size() * sizeof(float);
  std::string text((bytes + 2) / 3 * 4 + 2, '"');
  EVP_EncodeBlock(reinterpret_cast<unsigned char*>(&text[1]),
                  reinterpret_cast<const unsigned char*>(values.data()), static_cast<int>(bytes));
  text.back() = '"';  // In place of the NUL.
  return text;
}

// Each vector is printed as it comes, so that a large answer never holds up the event loop.
class Vectors final : public Collector {
 public:
  Vectors(std::size_t count, Form form)
      : Collector(count, form <= Form::kOpenAiBase64 ? openai::refusal : ollama::refusal),
        form_(form),
        pieces_(count) {}

  http::Response answer(const std::string& model, std::uint64_t tokens) override {
    Json rest{{"model", model}};
    std::string opening = R"({"embedding":)";
    if (form_ <= Form::kOpenAiBase64) {
      opening = R"({"object":"list","data":[)";
      rest["usage"] = {{"prompt_tokens", tokens}, {"total_tokens", tokens}};
    } else if (form_ == Form::kOllama) {
      opening = R"({"embeddings":[)";
      rest["prompt_eval_count"] = tokens;
    } else if (pieces_.empty()) {
      opening += "[]";
    }
    pieces_.push_back((form_ == Form::kOllamaSingle ? "," : "],") +
                      json_response(rest).body.substr(1));
    return {.body = opening,
            .more_body = std::make_shared<const std::vector<std::string>>(std::move(pieces_))};
  }

 private:
  void keep(std::size_t index, const std::vector<float>& values) override {
    std::string text = form_ == Form::kOpenAiBase64 ? quoted_base64(values)
                                                    : fmt::format("[{}]", fmt::join(values, ","));
    if (form_ <= Form::kOpenAiBase64) {
      text = fmt::format(R"({{"object":"embedding","index":{},"embedding":{}}})", index, text);
    }
    pieces_.at(index) = index == 0 ? text : "," + text;
  }

  Form form_;
  std::vector<std::string> pieces_;
};

void read_input(const Fields& body, Passages& passages) {
  const Json& input = body["input"];
  const auto add = [&](const Json& one) {
    if (one.is_string()) return passages.texts.push_back(one.get<std::string>());
    std::optional<std::vector<engine::Token>> ids = token_ids(one);
    if (!ids) body.reject("input", "must be a string, a list of token ids, or a list of either");
    passages.texts.emplace_back(std::move(*ids));
  };
  if (!input.is_array() || (!input.empty() && input[0].is_number())) return add(input);
  if (input.size() > Passages::kMaxCount) {
    body.reject("input", fmt::format("must have at most {} entries", Passages::kMaxCount));
  }
  for (const Json& one : input) add(one);
}

Parsed parse(const Fields& body, Form form) {
  Passages passages{.dimensions = body.integer("dimensions", 1, UINT32_MAX)};
  // To Ollama, a request without text only asks for the model to be there.
  if (form == Form::kOllamaSingle) {
    if (is_something(body["prompt"])) passages.texts.emplace_back(body.required_text("prompt"));
  } else if (form != Form::kOllama || is_something(body["input"])) {
    read_input(body, passages);
    if (passages.texts.empty()) body.reject("input", "must not be empty");
  }
  auto vectors = std::make_unique<Vectors>(passages.texts.size(), form);
  return to_collect({.model = body.text("model").value_or(""), .passages = std::move(passages)},
                    std::move(vectors));
}

Parsed parse_openai(const Fields& body) {
  const std::string encoding = body.text("encoding_format").value_or("float");
  if (encoding != "float" && encoding != "base64")
    body.reject("encoding_format", "must be float or base64");
  return parse(body, encoding == "float" ? Form::kOpenAi : Form::kOpenAiBase64);
}

std::string name_of(chat::Part part, std::size_t index) {
  return name_in_list("input", part, index);
}

}  // namespace

const Dialect kEmbeddings{parse_openai, name_of, describe_excess, openai::refusal};
const Dialect kApiEmbed{[](const Fields& body) { return parse(body, Form::kOllama); }, name_of,
                        describe_excess, ollama::refusal};
const Dialect kApiEmbeddings{[](const Fields& body) { return parse(body, Form::kOllamaSingle); },
                             [](chat::Part part, std::size_t) { return usual_name_of(part); },
                             describe_excess, ollama::refusal};

}  // namespace diemux::api::retrieval
