#pragma once

// The page at /, whose files are built into the program.

#include <string_view>

#include "daemon/http/message.h"
#include "daemon/service/fleet.h"

namespace diemux::api::web {

inline constexpr std::string_view kFilePath = "/web/";

// The page itself, or a file under kFilePath.
http::Response get_file(const http::Request& request, service::Fleet& fleet);

}  // namespace diemux::api::web
