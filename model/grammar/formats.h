#pragma once

#include <string>

#include "model/grammar/pattern.h"

namespace diemux::grammar {

// The pattern for a value of the keyword `format`. Null for one that allows any string. Each is
// compiled once, and counts against no request's allowance.
SharedPattern pattern_of_format(const std::string& format);

}  // namespace diemux::grammar
