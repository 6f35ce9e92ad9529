#pragma once

// The routes that need no engine: what the daemon says of itself, and control.

#include "daemon/http/message.h"
#include "daemon/service/fleet.h"

namespace diemux::api {

http::Response get_health(const http::Request& request, service::Fleet& fleet);
http::Response get_status(const http::Request& request, service::Fleet& fleet);
// The status, without the processes, paths and causes that only local users may see.
http::Response get_rig(const http::Request& request, service::Fleet& fleet);
http::Response get_metrics(const http::Request& request, service::Fleet& fleet);
http::Response post_load(const http::Request& request, service::Fleet& fleet);
http::Response post_die(const http::Request& request, service::Fleet& fleet);
http::Response post_unload(const http::Request& request, service::Fleet& fleet);

}  // namespace diemux::api
