#include "daemon/api/cors.h"

#include <utility>

namespace diemux::api {
namespace {

class PageResponder : public http::Responder {
 public:
  explicit PageResponder(std::shared_ptr<http::Responder> inner) : inner_(std::move(inner)) {}

  void respond(const http::Response& response) override {
    inner_->respond(readable_by_page(response));
  }
  void begin(const http::Response& response, std::string_view keep_alive) override {
    inner_->begin(readable_by_page(response), keep_alive);
  }
  void write(std::string_view bytes) override { inner_->write(bytes); }
  void end() override { inner_->end(); }
  bool is_open() const override { return inner_->is_open(); }
  void on_abandon(std::function<void()> callback) override {
    inner_->on_abandon(std::move(callback));
  }

 private:
  std::shared_ptr<http::Responder> inner_;
};

}  // namespace

bool is_preflight(const http::Request& request) {
  return request.method == "OPTIONS" && !request.header("access-control-request-method").empty();
}

http::Response allow_preflight(const http::Request& request) {
  return {.headers = {
              {"Access-Control-Allow-Methods", "GET, POST"},
              // A wildcard would not cover Authorization.
              {"Access-Control-Allow-Headers",
               std::string(request.header("access-control-request-headers"))},
              {"Access-Control-Allow-Private-Network", "true"},
              {"Access-Control-Max-Age", "600"},
          }};
}

// The daemon has no cookies, so the wildcard grants no more than the origin's own name would.
http::Response readable_by_page(http::Response response) {
  response.headers["Access-Control-Allow-Origin"] = "*";
  response.headers["Access-Control-Expose-Headers"] = "Retry-After";
  response.headers["Vary"] = "Origin";
  return response;
}

std::shared_ptr<http::Responder> readable_by_page(std::shared_ptr<http::Responder> responder) {
  return std::make_shared<PageResponder>(std::move(responder));
}

}  // namespace diemux::api
