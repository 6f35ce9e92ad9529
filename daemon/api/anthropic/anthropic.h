#pragma once

// Anthropic's Messages API.

#include "daemon/api/dialect.h"

namespace diemux::api::anthropic {

extern const Dialect kMessages;
extern const Dialect kCountTokens;

}  // namespace diemux::api::anthropic
