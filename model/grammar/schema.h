#pragma once

#include <string>

#include "model/grammar/rules.h"

namespace diemux::grammar {

// What the schema is of. Arguments are an object, whatever it says.
enum class Root { kAnswer, kArguments };

// Adds a JSON schema to the rules, and returns its node. Throws Unenforceable, also for a schema
// that no value matches; the rules' earlier nodes then stay as they were.
NodeId add_schema(Rules& rules, const std::string& text, Root root, Rigor rigor,
                  Allowance& allowance);

}  // namespace diemux::grammar
