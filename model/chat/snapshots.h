#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "model/text/tokenizer.h"

namespace diemux::chat {

// As Prompt has them. `turns_after_user` is for templates whose turns do not name their role.
std::vector<std::uint32_t> snapshot_positions(const std::vector<text::Token>& tokens,
                                              const text::Tokenizer& tokenizer,
                                              std::size_t turns_after_user);

}  // namespace diemux::chat
