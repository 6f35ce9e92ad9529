#pragma once

#include <memory>

#include "daemon/api/assignment.h"
#include "daemon/http/server.h"
#include "daemon/protocol/clock.h"

namespace diemux::api {

// Hands a job to its model and answers the client as the tokens come. For the event loop's thread.
void generate(Assignment assignment, protocol::Time arrival, http::Server& server,
              const std::shared_ptr<http::Responder>& responder);

}  // namespace diemux::api
