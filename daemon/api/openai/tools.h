#pragma once

// What OpenAI's chat completions and its Responses have in common. Everything here throws Error.

#include <functional>
#include <string>
#include <vector>

#include "daemon/api/fields.h"
#include "daemon/api/query.h"

namespace diemux::api::openai {

// A custom tool takes free text. Templates know only functions, so the model sees one with a single
// parameter.
chat::ToolOffer read_custom_tool(const Fields& tool);
json::Shared custom_arguments(const Fields& call);
// The other way, from the arguments that the model wrote.
std::string custom_input(const std::string& arguments);

// Reads `tool_choice` and `parallel_tool_calls`. `name_of` gives the tool that an object names.
// The tools that are not allowed are taken from `tools`.
void read_tool_choice(const Fields& body, const std::function<std::string(const Fields&)>& name_of,
                      std::vector<chat::ToolOffer>& tools, Options& options);

}  // namespace diemux::api::openai
