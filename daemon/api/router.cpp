#include "daemon/api/router.h"

#include <fmt/format.h>

#include <array>
#include <variant>

#include "daemon/api/anthropic/anthropic.h"
#include "daemon/api/cors.h"
#include "daemon/api/generation.h"
#include "daemon/api/llama/llama.h"
#include "daemon/api/ollama/ollama.h"
#include "daemon/api/openai/models.h"
#include "daemon/api/openai/openai.h"
#include "daemon/api/refusals.h"
#include "daemon/api/reports.h"
#include "daemon/api/responses/responses.h"
#include "daemon/api/retrieval/retrieval.h"
#include "daemon/api/web/web.h"

namespace diemux::api {
namespace {

using Report = http::Response (*)(const http::Request&, service::Fleet&);

struct Endpoint {
  std::string_view method;
  std::string_view path;  // If it ends in a slash, a name follows.
  Audience audience;
  std::variant<Report, const Dialect*> action;
};

constexpr auto kEndpoints = std::to_array<Endpoint>({
    {"POST", "/v1/chat/completions", Audience::kClients, &openai::kChatCompletions},
    {"POST", "/v1/completions", Audience::kClients, &openai::kCompletions},
    {"POST", "/v1/fim/completions", Audience::kClients, &openai::kFimCompletions},
    {"POST", "/v1/embeddings", Audience::kClients, &retrieval::kEmbeddings},
    {"POST", "/v1/rerank", Audience::kClients, &retrieval::kRerank},
    {"POST", "/v1/responses", Audience::kClients, &responses::kResponses},
    {"POST", "/v1/messages", Audience::kClients, &anthropic::kMessages},
    {"POST", "/v1/messages/count_tokens", Audience::kClients, &anthropic::kCountTokens},
    {"GET", "/v1/models", Audience::kClients, openai::get_models},
    {"GET", openai::kModelPath, Audience::kClients, openai::get_model},
    {"POST", "/api/chat", Audience::kClients, &ollama::kApiChat},
    {"POST", "/api/generate", Audience::kClients, &ollama::kApiGenerate},
    {"POST", "/api/embed", Audience::kClients, &retrieval::kApiEmbed},
    {"POST", "/api/embeddings", Audience::kClients, &retrieval::kApiEmbeddings},
    {"POST", "/api/show", Audience::kClients, ollama::post_show},
    {"GET", "/api/tags", Audience::kClients, ollama::get_tags},
    {"GET", "/api/ps", Audience::kClients, ollama::get_ps},
    {"GET", "/api/version", Audience::kClients, ollama::get_version},
    {"POST", "/infill", Audience::kClients, &llama::kInfill},
    {"POST", "/tokenize", Audience::kClients, &llama::kTokenize},
    {"POST", "/detokenize", Audience::kClients, &llama::kDetokenize},
    {"GET", "/tokenizer_info", Audience::kClients, &llama::kTokenizerInfo},
    {"GET", "", Audience::kAnyone, web::get_file},
    {"GET", web::kFilePath, Audience::kAnyone, web::get_file},
    {"GET", "/rig", Audience::kClients, get_rig},
    {"GET", "/health", Audience::kAnyone, get_health},
    {"GET", "/metrics", Audience::kClients, get_metrics},
    {"GET", "/status", Audience::kLocalUsers, get_status},
    {"POST", "/control/load", Audience::kOperators, post_load},
    {"POST", "/control/die", Audience::kOperators, post_die},
    {"POST", "/control/unload", Audience::kOperators, post_unload},
});

const Endpoint& endpoint_for(const http::Request& request) {
  std::string_view path = request.path;
  if (path.ends_with('/')) path.remove_suffix(1);
  std::vector<std::string> offered;
  for (const Endpoint& endpoint : kEndpoints) {
    if (!Access::offers(endpoint.audience, request.peer)) continue;
    const bool takes_name = endpoint.path.ends_with('/');
    if (takes_name ? path.starts_with(endpoint.path) : path == endpoint.path) return endpoint;
    if (endpoint.path.empty() || endpoint.path == web::kFilePath) continue;
    offered.push_back(
        fmt::format("{} {}{}", endpoint.method, endpoint.path, takes_name ? "NAME" : ""));
  }
  throw Error(404,
              fmt::format("there is no route {}. The routes are {}", excerpt(request.path),
                          fmt::join(offered, ", ")),
              "", "unknown_url");
}

// For the errors of a request that no dialect parses. The daemon's own routes have OpenAI's.
const Dialect& likely_dialect(const http::Request& request) {
  if (request.path.starts_with("/api/")) return ollama::kApiChat;
  const bool is_anthropic =
      request.path.starts_with("/v1/messages") || !request.header("anthropic-version").empty();
  return is_anthropic ? anthropic::kMessages : openai::kChatCompletions;
}

}  // namespace

Router::Router(http::Server& server, service::Fleet& fleet, Access access)
    : server_(server), fleet_(fleet), access_(std::move(access)) {}

std::optional<http::Response> Router::screen(const http::Request& request) {
  std::optional<http::Response> refusal = object_to(request);
  if (refusal && access_.admits_page(request)) return readable_by_page(std::move(*refusal));
  return refusal;
}

std::optional<http::Response> Router::object_to(const http::Request& request) {
  try {
    if (is_preflight(request)) {
      if (!access_.admits_page(request)) throw Error(403, kForeignPage);
      return std::nullopt;
    }
    const Endpoint& endpoint = endpoint_for(request);
    access_.check(endpoint.audience, request);
    if (endpoint.method == (request.method == "HEAD" ? "GET" : request.method)) return std::nullopt;
    http::Response response = refuse(request, likely_dialect(request),
                                     {405, fmt::format("this route takes {}", endpoint.method)});
    response.headers["Allow"] = endpoint.method;
    return response;
  } catch (const Error& error) {
    return refuse(request, likely_dialect(request), error);
  }
}

void Router::handle(http::Request request, std::shared_ptr<http::Responder> responder) {
  if (access_.admits_page(request)) responder = readable_by_page(std::move(responder));
  if (is_preflight(request)) return responder->respond(allow_preflight(request));
  const Endpoint& endpoint = endpoint_for(request);
  const Report* report = std::get_if<Report>(&endpoint.action);
  const Dialect& dialect =
      report != nullptr ? likely_dialect(request) : *std::get<const Dialect*>(endpoint.action);
  if (endpoint.method == "POST" && fleet_.is_stopping()) {
    return responder->respond(
        refuse(request, dialect, {503, service::kStopReason, "", "daemon_stopping"}));
  }
  if (report != nullptr) {
    try {
      return responder->respond((*report)(request, fleet_));
    } catch (const std::exception&) {
      return responder->respond(refuse(request, dialect, current_error(dialect)));
    }
  }
  if (endpoint.method == "GET") request.body = "{}";
  const std::uint64_t client = access_.client_of(request);
  Generation::begin({fleet_, server_, preparers_}, dialect, client, std::move(request),
                    std::move(responder));
}

http::Response Router::refusal(unsigned status, const std::string& message) {
  const Error error(status, message);
  note_refusal(fleet_, nullptr, "", error);
  return openai::kChatCompletions.refusal(error);
}

http::Response Router::refuse(const http::Request& request, const Dialect& dialect,
                              const Error& error) {
  note_refusal(fleet_, nullptr, request.method + " " + request.path, error);
  return dialect.refusal(error);
}

}  // namespace diemux::api
