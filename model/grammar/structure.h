#pragma once

#include <optional>
#include <string>

#include "model/grammar/grammar.h"

namespace diemux::grammar {

// The replies that meet the constraint, as one of xgrammar's structural tags; nothing if all do.
std::optional<std::string> describe_replies(const Constraint& constraint,
                                            const chat::ReplyFormat& format);

}  // namespace diemux::grammar
