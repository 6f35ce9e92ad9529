#pragma once

// The global functions.

#include <ctime>
#include <string_view>

#include "model/jinja/builtins.h"

namespace diemux::jinja {

bool is_function(std::string_view name);

// `namespace` returns its entries as a mapping, for the interpreter to keep.
Value call_function(std::string_view name, const Arguments& arguments, std::time_t now);

}  // namespace diemux::jinja
