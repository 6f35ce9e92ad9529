#pragma once

// Ollama's API, apart from the routes that fetch, make or delete models.

#include "daemon/api/dialect.h"
#include "daemon/service/fleet.h"

namespace diemux::api::ollama {

extern const Dialect kApiChat;
extern const Dialect kApiGenerate;

http::Response get_tags(const http::Request& request, service::Fleet& fleet);
http::Response get_ps(const http::Request& request, service::Fleet& fleet);
http::Response get_version(const http::Request& request, service::Fleet& fleet);
http::Response post_show(const http::Request& request, service::Fleet& fleet);

}  // namespace diemux::api::ollama
