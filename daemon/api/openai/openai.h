#pragma once

// OpenAI's completions, and Mistral's of a gap.

#include "daemon/api/dialect.h"

namespace diemux::api::openai {

extern const Dialect kChatCompletions;
extern const Dialect kCompletions;
extern const Dialect kFimCompletions;

std::string name_of(chat::Part part, std::size_t index);
std::string describe(const TooLong& excess);

}  // namespace diemux::api::openai
