#include "daemon/api/router.h"

#include <fmt/format.h>

#include <array>
#include <atomic>
#include <exception>
#include <variant>

#include "daemon/api/error.h"
#include "daemon/api/generation.h"
#include "daemon/api/reports.h"

namespace diemux::api {
namespace {

// With two, one slow grammar does not hold up every other request.
constexpr int kPreparers = 2;

using Report = http::Response (*)(const http::Request&, service::Fleet&);

struct Endpoint {
  std::string_view method;
  std::string_view path;  // If it ends in a slash, a name follows.
  Audience audience;
  std::variant<Report, Route> action;
};

constexpr std::array<Endpoint, 10> kEndpoints = {{
    {"POST", "/v1/chat/completions", Audience::kClients, Route::kChat},
    {"POST", "/v1/completions", Audience::kClients, Route::kText},
    {"GET", "/v1/models", Audience::kClients, get_models},
    {"GET", kModelPath, Audience::kClients, get_model},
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

// A completion request, on its way to a preparing thread and back.
struct Errand {
  http::Request request;
  std::shared_ptr<http::Responder> responder;
  protocol::Time arrival = protocol::Clock::now();
  std::atomic<bool> is_abandoned = false;
  Assignment assignment;
  std::exception_ptr failure;
};

void deliver(Errand& errand, http::Server& server) {
  // Taken, so that the connection is let go of on this thread.
  const std::shared_ptr<http::Responder> responder = std::move(errand.responder);
  try {
    if (errand.failure) std::rethrow_exception(errand.failure);
    generate(std::move(errand.assignment), errand.arrival, server, responder);
  } catch (const Error& error) {
    responder->respond(error.response());
  } catch (const std::exception& error) {
    responder->respond(Error(500, error.what()).response());
  }
}

}  // namespace

Router::Router(http::Server& server, service::Fleet& fleet, Access access)
    : server_(server), fleet_(fleet), access_(std::move(access)), preparers_(kPreparers) {}

std::optional<http::Response> Router::screen(const http::Request& request) {
  try {
    const Endpoint& endpoint = endpoint_for(request);
    access_.check(endpoint.audience, request);
    if (endpoint.method == (request.method == "HEAD" ? "GET" : request.method)) return std::nullopt;
    http::Response response = refusal(405, fmt::format("this route takes {}", endpoint.method));
    response.headers["Allow"] = endpoint.method;
    return response;
  } catch (const Error& error) {
    return error.response();
  }
}

void Router::handle(http::Request request, std::shared_ptr<http::Responder> responder) {
  const Endpoint& endpoint = endpoint_for(request);
  if (endpoint.method == "POST" && fleet_.is_stopping()) {
    return responder->respond(Error(503, service::kStopReason, "", "daemon_stopping").response());
  }
  if (const Route* route = std::get_if<Route>(&endpoint.action)) {
    return complete(*route, std::move(request), std::move(responder));
  }
  try {
    responder->respond(std::get<Report>(endpoint.action)(request, fleet_));
  } catch (const Error& error) {
    responder->respond(error.response());
  }
}

http::Response Router::refusal(unsigned status, const std::string& message) {
  return Error(status, message).response();
}

void Router::complete(Route route, http::Request request,
                      std::shared_ptr<http::Responder> responder) {
  const auto errand = std::make_shared<Errand>();
  errand->request = std::move(request);
  errand->responder = std::move(responder);
  errand->responder->on_abandon([weak = std::weak_ptr(errand)] {
    if (const auto abandoned = weak.lock()) abandoned->is_abandoned = true;
  });
  preparers_.add([this, route, errand] {
    try {
      if (!errand->is_abandoned) errand->assignment = assign(route, errand->request.body, fleet_);
      errand->assignment.job.request.client = access_.client_of(errand->request);
    } catch (...) {
      errand->failure = std::current_exception();
    }
    server_.post([this, errand] { deliver(*errand, server_); });
  });
}

}  // namespace diemux::api
