#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>

namespace diemux::chat {

inline constexpr int kMaxJsonDepth = 100;

// The result is_discarded() if the text is not JSON, or nests so deeply that copying or printing
// it could overflow the stack.
nlohmann::ordered_json parse_bounded_json(std::string_view text);

}  // namespace diemux::chat
