#pragma once

// What a browser needs before it lets a page from elsewhere use the daemon.

#include <memory>

#include "daemon/http/message.h"

namespace diemux::api {

// A browser sends one, without any key, to learn whether it may send the real request.
bool is_preflight(const http::Request& request);
http::Response allow_preflight(const http::Request& request);

// Both let the page read the answer.
http::Response readable_by_page(http::Response response);
std::shared_ptr<http::Responder> readable_by_page(std::shared_ptr<http::Responder> responder);

}  // namespace diemux::api
