#pragma once

// Constraints that choose some of a reply's tokens for the model. They allocate nothing once made.

#include <cstdint>
#include <memory>
#include <vector>

#include "daemon/engine/job.h"
#include "model/chat/reply_format.h"
#include "model/text/tokenizer.h"

namespace diemux::api {

// The reply begins with `tokens`. Logprobs are those before any mask, so this scores them.
std::unique_ptr<engine::Constraint> make_dictation(std::vector<engine::Token> tokens,
                                                   std::uint32_t vocabulary);

// Closes the reasoning once it has `budget` tokens. `format`, if there is one, sees every token,
// and decides the others. The tokenizer must outlive the result.
std::unique_ptr<engine::Constraint> limit_reasoning(std::uint32_t budget,
                                                    const chat::ReplyFormat& form,
                                                    const text::Tokenizer& tokenizer,
                                                    std::uint32_t vocabulary,
                                                    std::unique_ptr<engine::Constraint> format);

}  // namespace diemux::api
