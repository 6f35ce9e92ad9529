#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>

#include "daemon/api/openai/printer.h"
#include "daemon/api/retrieval/collector.h"
#include "daemon/api/retrieval/retrieval.h"

namespace diemux::api::retrieval {
namespace {

class Ranking final : public Collector {
 public:
  // `echoed` is empty, or has each document.
  Ranking(std::size_t count, std::size_t top, std::vector<std::string> echoed)
      : Collector(count, openai::refusal),
        scores_(count),
        top_(std::min(top, count)),
        echoed_(std::move(echoed)) {}

  http::Response answer(const std::string& model, std::uint64_t tokens) override {
    std::vector<std::size_t> order(scores_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [this](std::size_t i) { return scores_[i]; });
    Json results = Json::array();
    for (const std::size_t index : std::span(order).first(top_)) {
      results.push_back({{"index", index}, {"relevance_score", scores_[index]}});
      if (!echoed_.empty()) results.back()["document"] = {{"text", std::move(echoed_[index])}};
    }
    return json_response({{"id", random_id("rerank-")},
                          {"object", "list"},
                          {"model", model},
                          {"results", std::move(results)},
                          {"usage", {{"prompt_tokens", tokens}, {"total_tokens", tokens}}}});
  }

 private:
  void keep(std::size_t index, const std::vector<float>& values) override {
    scores_.at(index) = values.at(0);
  }

  std::vector<float> scores_;
  std::size_t top_;
  std::vector<std::string> echoed_;
};

std::vector<std::string> read_documents(const Fields& body) {
  const Json& documents = body["documents"];
  if (!documents.is_array() || documents.size() > Passages::kMaxCount) {
    body.reject("documents", fmt::format("must be a list of at most {}", Passages::kMaxCount));
  }
  std::vector<std::string> texts;
  for (const Json& document : documents) {
    const Json& text = document.contains("text") ? document["text"] : document;
    if (!text.is_string()) {
      body.reject(fmt::format("documents[{}]", texts.size()),
                  "must be a string, or an object with a text");
    }
    texts.push_back(text.get<std::string>());
  }
  return texts;
}

Parsed parse(const Fields& body) {
  std::vector<std::string> documents = read_documents(body);
  Passages passages{.texts = {documents.begin(), documents.end()},
                    .question = body.required_text("query")};
  const std::size_t count = documents.size();
  if (!body.flag("return_documents").value_or(false)) documents.clear();
  return to_collect(
      {.model = body.text("model").value_or(""), .passages = std::move(passages)},
      std::make_unique<Ranking>(count, body.integer("top_n", 1, INT32_MAX).value_or(count),
                                std::move(documents)));
}

}  // namespace

const Dialect kRerank{
    parse,
    [](chat::Part part, std::size_t index) { return name_in_list("documents", part, index); },
    describe_excess, openai::refusal};

}  // namespace diemux::api::retrieval
