#pragma once

#include "daemon/api/access.h"
#include "daemon/api/dialect.h"
#include "daemon/api/preparers.h"
#include "daemon/http/server.h"
#include "daemon/service/fleet.h"

namespace diemux::api {

// The daemon's routes.
class Router : public http::Handler {
 public:
  Router(http::Server& server, service::Fleet& fleet, Access access);

  std::optional<http::Response> screen(const http::Request& request) override;
  void handle(http::Request request, std::shared_ptr<http::Responder> responder) override;
  http::Response refusal(unsigned status, const std::string& message) override;

  // Refuses the requests that have not reached a model yet.
  void stop_preparing() { preparers_.stop(); }

 private:
  std::optional<http::Response> object_to(const http::Request& request);
  http::Response refuse(const http::Request& request, const Dialect& dialect, const Error& error);

  http::Server& server_;
  service::Fleet& fleet_;
  Access access_;
  Preparers preparers_;
};

}  // namespace diemux::api
