#include "daemon/api/openai/parser.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "daemon/api/openai/conversation.h"
#include "daemon/api/openai/tools.h"
#include "daemon/api/reading.h"

namespace diemux::api::openai {
namespace {

// Of OpenAI's, llama.cpp's and vLLM's APIs.
constexpr const char* kUnsupported = R"({
  "best_of": 1, "modalities": ["text"], "audio": null, "web_search_options": null, "functions": [],
  "function_call": "none", "verbosity": "medium", "guided_json": null, "guided_regex": null,
  "guided_choice": null, "guided_grammar": null, "structured_outputs": null,
  "use_beam_search": false, "length_penalty": 1, "min_tokens": 0, "no_repeat_ngram_size": 0,
  "stop_token_ids": [], "bad_words": [], "allowed_token_ids": null, "prompt_logprobs": null,
  "include_stop_str_in_output": false, "skip_special_tokens": true,
  "truncate_prompt_tokens": null, "chat_template": null, "documents": []
})";

void reject_unsupported(const Fields& body, Route route) {
  static const Json kNeutral = json::parse_embedded(kUnsupported);
  reject_unless_neutral(body, kNeutral);
  reject_other_samplers(body);
  if (route == Route::kChat) return reject_unless_neutral(body, {{"echo", false}, {"suffix", ""}});
  for (const char* name : {"messages", "tools", "tool_choice", "chat_template_kwargs"}) {
    if (body.has(name)) body.reject(name, "belongs to /v1/chat/completions");
  }
}

std::optional<std::uint8_t> read_logprobs(const Fields& body, Route route) {
  const char* name = route == Route::kChat ? "top_logprobs" : "logprobs";
  const std::int64_t count = body.integer(name, 0, kernels::kMaxTopLogprobs).value_or(0);
  if (route == Route::kChat ? body.flag("logprobs").value_or(false) : body.has(name)) return count;
  if (count > 0) body.reject(name, "needs `logprobs`: true");
  return std::nullopt;
}

std::optional<std::string> read_format(const Fields& body) {
  if (!body.has("response_format")) return std::nullopt;
  const Fields format = body.object("response_format");
  const std::string type = format.text("type").value_or("");
  if (type == "text") return std::nullopt;
  if (type != "json_object" && type != "json_schema") {
    format.reject("type", "must be text, json_object or json_schema");
  }
  // llama.cpp's clients put the schema beside the type.
  if (format.has("schema")) return read_schema(format, "schema");
  if (type == "json_object") return grammar::kAnyObject;
  return read_schema(format.object("json_schema"), "schema");
}

Input read_chat(const Fields& body, Options& options, Delivery& delivery) {
  chat::Conversation conversation = read_conversation(body);
  for (std::size_t i = 0; i < conversation.tools.size(); ++i) {
    if (body["tools"][i].value("type", Json()) != "custom") continue;
    delivery.custom_tools.insert(conversation.tools[i].name);
  }
  const auto name_of = [](const Fields& tool) {
    return tool.object(tool.has("custom") ? "custom" : "function").text("name").value_or("");
  };
  read_tool_choice(body, name_of, conversation.tools, options);
  return conversation;
}

Input read_prompt(const Fields& body, const Json& prompt, Route route) {
  std::string suffix = body.text("suffix").value_or("");
  const bool has_gap = !suffix.empty() || route == Route::kMiddle;
  if (has_gap && body.flag("echo") == true) body.reject("echo", "cannot be used to fill a gap");
  if (prompt.is_string() && has_gap) return Gap{prompt.get<std::string>(), std::move(suffix)};
  if (prompt.is_string()) return prompt.get<std::string>();
  if (has_gap) body.reject("prompt", "must be text, if there is a suffix");
  if (auto tokens = token_ids(prompt)) return std::move(*tokens);
  body.reject("prompt", "must be a string or a list of token ids, or a list of such prompts");
}

std::vector<Input> read_prompts(const Fields& body, Route route) {
  const Json& prompts = body["prompt"];
  if (!prompts.is_array() || prompts.empty() || prompts.front().is_number()) {
    return {read_prompt(body, prompts, route)};
  }
  if (prompts.size() > kMaxChoices) {
    body.reject("prompt", fmt::format("must hold at most {} prompts", kMaxChoices));
  }
  if (prompts.size() > 1 && is_something(body["suffix"])) body.reject("suffix", "needs one prompt");
  std::vector<Input> inputs;
  for (const Json& prompt : prompts) inputs.push_back(read_prompt(body, prompt, route));
  return inputs;
}

}  // namespace

Options read_options(const Fields& body, Route route) {
  Options options = read_sampling(body);
  options.max_tokens = read_token_limit(body, {"max_completion_tokens", "max_tokens", "n_predict"});
  options.max_reasoning_tokens = read_token_limit(
      body,
      {"thinking_budget_tokens", "thinking_token_budget", "thinking_budget", "reasoning_budget"});
  options.stop_strings = read_stop_strings(body, "stop");
  options.constraint.json_schema = read_format(body);
  options.logprobs = read_logprobs(body, route);
  options.echo = body.flag("echo").value_or(false);
  return options;
}

Parsed parse(const Fields& body, Route route) {
  reject_unsupported(body, route);
  Query query{.model = body.text("model").value_or(""), .options = read_options(body, route)};
  Delivery delivery{
      .route = route == Route::kText ? Route::kText : Route::kChat,
      .stream = body.flag("stream").value_or(false),
      .stream_usage = body.object("stream_options").flag("include_usage").value_or(false),
      .logprobs = query.options.logprobs.has_value(),
      .progress = body.flag("return_progress").value_or(false)};
  if (route == Route::kChat) {
    query.inputs.push_back(read_chat(body, query.options, delivery));
  } else {
    query.inputs = read_prompts(body, route);
  }
  query.wants_progress = delivery.progress;
  query.options.streams_calls = delivery.stream && delivery.custom_tools.empty();
  delivery.inputs = query.inputs.size();
  delivery.copies = query.copies = body.integer("n", 1, kMaxChoices / delivery.inputs).value_or(1);
  return {std::move(query), make_printer(delivery)};
}

}  // namespace diemux::api::openai
