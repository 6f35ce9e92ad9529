#pragma once

#include <memory>

#include "daemon/api/job.h"
#include "daemon/http/server.h"
#include "daemon/protocol/clock.h"

namespace diemux::api {

// Hands a job to its model and answers the client as the tokens come. For the event loop's thread.
void generate(Job job, protocol::Time arrival, http::Server& server,
              const std::shared_ptr<http::Responder>& responder);

}  // namespace diemux::api
