#pragma once

#include "daemon/api/dialect.h"
#include "daemon/api/openai/printer.h"

namespace diemux::api::openai {

// Throws Error.
Parsed parse(const Fields& body, Route route);
// Those of its fields that say how to generate.
Options read_options(const Fields& body, Route route);

}  // namespace diemux::api::openai
