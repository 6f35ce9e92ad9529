#include "daemon/api/router.h"

#include <fmt/format.h>

#include <array>
#include <variant>

#include "daemon/api/generation.h"
#include "daemon/api/openai/models.h"
#include "daemon/api/openai/openai.h"
#include "daemon/api/refusals.h"
#include "daemon/api/reports.h"

namespace diemux::api {
namespace {

using Report = http::Response (*)(const http::Request&, service::Fleet&);

struct Endpoint {
  std::string_view method;
  std::string_view path;  // If it ends in a slash, a name follows.
  Audience audience;
  std::variant<Report, const Dialect*> action;
};

constexpr std::array<Endpoint, 10> kEndpoints = {{
    {"POST", "/v1/chat/completions", Audience::kClients, &openai::kChatCompletions},
    {"POST", "/v1/completions", Audience::kClients, &openai::kCompletions},
    {"GET", "/v1/models", Audience::kClients, openai::get_models},
    {"GET", openai::kModelPath, Audience::kClients, openai::get_model},
    {"GET", "/health", Audience::kAnyone, get_health},
    {"GET", "/metrics", Audience::kClients, get_metrics},
    {"GET", "/status", Audience::kLocalUsers, get_status},
    {"POST", "/control/load", Audience::kOperators, post_load},
    {"POST", "/control/die", Audience::kOperators, post_die},
    {"POST", "/control/unload", Audience::kOperators, post_unload},
}};

const Endpoint& endpoint_for(const http::Request& request) {
  std::string_view path = request.path;
  if (path.ends_with('/')) path.remove_suffix(1);
  std::vector<std::string> offered;
  for (const Endpoint& endpoint : kEndpoints) {
    if (!Access::offers(endpoint.audience, request.peer)) continue;
    const bool takes_name = endpoint.path.ends_with('/');
    if (takes_name ? path.starts_with(endpoint.path) : path == endpoint.path) return endpoint;
    offered.push_back(
        fmt::format("{} {}{}", endpoint.method, endpoint.path, takes_name ? "NAME" : ""));
  }
  throw Error(404,
              fmt::format("there is no route {}. The routes are {}", excerpt(request.path),
                          fmt::join(offered, ", ")),
              "", "unknown_url");
}

// The daemon's own routes have OpenAI's errors, and so has a request with no route.
const Dialect& dialect_of(const Endpoint* endpoint) {
  const auto* own = endpoint != nullptr ? std::get_if<const Dialect*>(&endpoint->action) : nullptr;
  return own != nullptr ? **own : openai::kChatCompletions;
}

}  // namespace

Router::Router(http::Server& server, service::Fleet& fleet, Access access)
    : server_(server), fleet_(fleet), access_(std::move(access)) {}

std::optional<http::Response> Router::screen(const http::Request& request) {
  const Endpoint* endpoint = nullptr;
  try {
    endpoint = &endpoint_for(request);
    access_.check(endpoint->audience, request);
  } catch (const Error& error) {
    return refuse(request, dialect_of(endpoint), error);
  }
  if (endpoint->method == (request.method == "HEAD" ? "GET" : request.method)) return std::nullopt;
  http::Response response = refuse(request, dialect_of(endpoint),
                                   {405, fmt::format("this route takes {}", endpoint->method)});
  response.headers["Allow"] = endpoint->method;
  return response;
}

void Router::handle(http::Request request, std::shared_ptr<http::Responder> responder) {
  const Endpoint& endpoint = endpoint_for(request);
  const Dialect& dialect = dialect_of(&endpoint);
  if (endpoint.method == "POST" && fleet_.is_stopping()) {
    return responder->respond(
        refuse(request, dialect, {503, service::kStopReason, "", "daemon_stopping"}));
  }
  if (const Report* report = std::get_if<Report>(&endpoint.action)) {
    try {
      return responder->respond((*report)(request, fleet_));
    } catch (const std::exception&) {
      return responder->respond(refuse(request, dialect, current_error(dialect)));
    }
  }
  auto generation = Generation::create(dialect, access_.client_of(request), std::move(responder));
  const std::size_t body_bytes = request.body.size();
  preparers_.add(body_bytes, [this, generation = std::move(generation),
                              request = std::move(request)](const Preparers::Try& attempt) mutable {
    return Generation::start(generation, request, attempt, fleet_, server_);
  });
}

http::Response Router::refusal(unsigned status, const std::string& message) {
  const Error error(status, message);
  note_refusal(fleet_, nullptr, "", error);
  return dialect_of(nullptr).refusal(error);
}

http::Response Router::refuse(const http::Request& request, const Dialect& dialect,
                              const Error& error) {
  note_refusal(fleet_, nullptr, request.method + " " + request.path, error);
  return dialect.refusal(error);
}

}  // namespace diemux::api
