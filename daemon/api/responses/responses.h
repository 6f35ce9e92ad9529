#pragma once

// OpenAI's Responses API, without any state: each request holds its whole conversation.

#include "daemon/api/dialect.h"

namespace diemux::api::responses {

extern const Dialect kResponses;

}  // namespace diemux::api::responses
