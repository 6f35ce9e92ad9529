#include "daemon/api/openai/openai.h"

#include <fmt/core.h>

#include "daemon/api/openai/parser.h"
#include "daemon/api/openai/printer.h"

namespace diemux::api::openai {

using chat::Part;

std::string name_of(Part part, std::size_t index) {
  if (part == Part::kCalls) return fmt::format("messages[{}].tool_calls", index);
  if (part == Part::kResult) return fmt::format("messages[{}].role", index);
  if (part == Part::kToolName) return fmt::format("tools[{}].function.name", index);
  if (part == Part::kBias) return fmt::format("logit_bias.{}", index);
  return usual_name_of(part);
}

std::string describe(const TooLong& excess) {
  return fmt::format(
      "This model's maximum context length is {} tokens. However, your {} resulted in {} {}. "
      "Shorten the request, or serve with a larger --ctx.",
      excess.context, name_of(excess.part, 0), excess.amount, excess.unit);
}

const Dialect kChatCompletions{[](const Fields& body) { return parse(body, Route::kChat); },
                               name_of, describe, refusal};
const Dialect kCompletions{[](const Fields& body) { return parse(body, Route::kText); }, name_of,
                           describe, refusal};
const Dialect kFimCompletions{[](const Fields& body) { return parse(body, Route::kMiddle); },
                              name_of, describe, refusal};

}  // namespace diemux::api::openai
