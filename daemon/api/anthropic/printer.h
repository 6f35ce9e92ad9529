#pragma once

// Replies and errors in the form that Anthropic's clients read.

#include <memory>

#include "daemon/api/dialect.h"

namespace diemux::api::anthropic {

std::unique_ptr<Printer> make_printer(bool stream);

http::Response refusal(const Error& error);

}  // namespace diemux::api::anthropic
