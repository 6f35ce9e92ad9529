#include "daemon/api/defaults.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "daemon/api/openai/conversation.h"
#include "daemon/api/openai/parser.h"

namespace diemux::api {
namespace {

// The others say what is asked, or how the answer is to be sent.
constexpr std::array kFields = {"temperature",
                                "top_p",
                                "top_k",
                                "min_p",
                                "seed",
                                "presence_penalty",
                                "frequency_penalty",
                                "repetition_penalty",
                                "repeat_penalty",
                                "logit_bias",
                                "max_tokens",
                                "max_completion_tokens",
                                "stop",
                                "response_format",
                                "reasoning_effort",
                                "enable_thinking",
                                "thinking_budget_tokens",
                                "chat_template_kwargs"};
constexpr std::array kReasoningVariables = {"enable_thinking", "reasoning_effort"};

template <typename T>
void fill(std::optional<T>& value, const std::optional<T>& fallback) {
  if (!value) value = fallback;
}

void fill(Options& options, const Options& defaults) {
  fill(options.temperature, defaults.temperature);
  fill(options.top_p, defaults.top_p);
  fill(options.min_p, defaults.min_p);
  fill(options.top_k, defaults.top_k);
  fill(options.seed, defaults.seed);
  fill(options.presence_penalty, defaults.presence_penalty);
  fill(options.frequency_penalty, defaults.frequency_penalty);
  fill(options.repetition_penalty, defaults.repetition_penalty);
  fill(options.biases, defaults.biases);
  fill(options.max_tokens, defaults.max_tokens);
  fill(options.max_reasoning_tokens, defaults.max_reasoning_tokens);
  fill(options.stop_strings, defaults.stop_strings);
  fill(options.constraint.json_schema, defaults.constraint.json_schema);
}

// A request that says how much to reason, in any way, overrides every way of the defaults.
void fill(chat::Conversation& conversation, const chat::Conversation& defaults) {
  const Json own = conversation.variables ? *conversation.variables : Json::object();
  Json variables = defaults.variables ? *defaults.variables : Json::object();
  const auto is_set = [&own](const char* name) { return own.contains(name); };
  if (conversation.thinking || conversation.effort ||
      std::ranges::any_of(kReasoningVariables, is_set)) {
    for (const char* name : kReasoningVariables) variables.erase(name);
  } else {
    conversation.thinking = defaults.thinking;
    conversation.effort = defaults.effort;
  }
  variables.update(own);
  conversation.variables = json::share(std::move(variables));
}

}  // namespace

void check_defaults(const config::Model& model) {
  if (model.defaults.empty()) return;
  try {
    const Fields fields = parse_body(model.defaults);
    for (const auto& field : fields.raw().items()) {
      if (std::ranges::find(kFields, field.key()) != kFields.end()) continue;
      fields.reject(field.key(), fmt::format("is not one of {}", fmt::join(kFields, ", ")));
    }
    Query query;
    apply_defaults(model, query);
  } catch (const Error& error) {
    throw config::Error(fmt::format("in the defaults of {}, {}", model.name, error.what()));
  }
}

void apply_defaults(const config::Model& model, Query& query) {
  if (model.defaults.empty()) return;
  const Fields fields = parse_body(model.defaults);
  fill(query.options, openai::read_options(fields, openai::Route::kChat));
  chat::Conversation defaults;
  openai::read_variables(fields, defaults);
  for (Input& input : query.inputs) {
    if (auto* conversation = std::get_if<chat::Conversation>(&input)) fill(*conversation, defaults);
  }
}

}  // namespace diemux::api
