#include "daemon/api/openai/logprobs.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "model/text/utf8.h"

namespace diemux::api::openai {
namespace {

using Candidate = reply::Logprobs::Candidate;

constexpr std::size_t kPieceBytes = 64 << 10;

// JSON has no infinity. This is OpenAI's figure for a token that is all but impossible.
float finite_logprob(const Candidate& candidate) {
  return std::max(candidate.logprob, -9999.0F);
}

Json chat_logprobs(std::span<const reply::Logprobs> tokens) {
  const auto describe = [](const Candidate& candidate) -> Json {
    const std::string& bytes = candidate.spelling;
    return {{"token", bytes},
            {"logprob", finite_logprob(candidate)},
            {"bytes", std::vector<std::uint8_t>(bytes.begin(), bytes.end())}};
  };
  Json content = Json::array();
  for (const reply::Logprobs& token : tokens) {
    content.push_back(describe(token.chosen));
    Json& top = content.back()["top_logprobs"] = Json::array();
    for (const Candidate& candidate : token.likeliest) top.push_back(describe(candidate));
  }
  return {{"content", std::move(content)}};
}

Json text_logprobs(std::span<const reply::Logprobs> tokens) {
  Json logprobs;
  for (const char* list : {"tokens", "token_logprobs", "top_logprobs", "text_offset"}) {
    logprobs[list] = Json::array();
  }
  for (const reply::Logprobs& token : tokens) {
    Json top = Json::object();
    for (const Candidate& candidate : token.likeliest) {
      top.emplace(text::valid_utf8(candidate.spelling), finite_logprob(candidate));
    }
    logprobs["tokens"].push_back(token.chosen.spelling);
    const bool is_given = std::isnan(token.chosen.logprob);
    logprobs["token_logprobs"].push_back(is_given ? Json() : Json(finite_logprob(token.chosen)));
    logprobs["top_logprobs"].push_back(is_given ? Json() : std::move(top));
    logprobs["text_offset"].push_back(token.offset);
  }
  return logprobs;
}

}  // namespace

Json logprobs_object(Route route, std::span<const reply::Logprobs> tokens) {
  return route == Route::kChat ? chat_logprobs(tokens) : text_logprobs(tokens);
}

void PrintedLogprobs::add(const reply::Logprobs& token) {
  const Json object = logprobs_object(route_, {&token, 1});
  lists_.resize(object.size());
  auto pieces = lists_.begin();
  for (const Json& list : object) {
    const std::string item = (pieces->empty() ? "" : ",") + json::to_text(list[0]);
    if (pieces->empty() || pieces->back().size() + item.size() > kPieceBytes) {
      pieces->emplace_back().reserve(kPieceBytes);
    }
    pieces++->back() += item;
  }
}

std::vector<std::string> PrintedLogprobs::take() {
  const Json empty = logprobs_object(route_, {});
  lists_.resize(empty.size());
  std::vector<std::string> all;
  auto pieces = lists_.begin();
  for (const auto& list : empty.items()) {
    all.push_back((all.empty() ? "{\"" : "],\"") + list.key() + "\":[");
    std::ranges::move(*pieces++, std::back_inserter(all));
  }
  all.emplace_back("]}");
  lists_.clear();
  return all;
}

}  // namespace diemux::api::openai
