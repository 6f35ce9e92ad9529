#include "daemon/api/openai/parser.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "daemon/api/openai/conversation.h"

namespace diemux::api::openai {
namespace {

// Above this, a number with a point may not be the one that the client wrote.
constexpr std::int64_t kLargestExact = std::int64_t{1} << 53;

// Fields of OpenAI's and other servers' APIs that would change the answer, each with the value that
// changes nothing.
constexpr const char* kUnsupported = R"({
  "n": 1, "best_of": 1, "echo": false, "suffix": "", "modalities": ["text"], "audio": null,
  "web_search_options": null, "functions": [], "function_call": "none", "verbosity": "medium",
  "typical_p": 1, "tfs_z": 1, "top_a": 0, "top_n_sigma": -1, "mirostat": 0, "dynatemp_range": 0,
  "dry_multiplier": 0, "xtc_probability": 0, "repeat_last_n": null, "samplers": null,
  "grammar": "", "json_schema": null, "guided_json": null, "guided_regex": null,
  "guided_choice": null, "guided_grammar": null, "structured_outputs": null, "lora": [],
  "use_beam_search": false, "length_penalty": 1, "min_tokens": 0, "no_repeat_ngram_size": 0,
  "stop_token_ids": [], "bad_words": [], "allowed_token_ids": null, "prompt_logprobs": null,
  "n_probs": 0, "include_stop_str_in_output": false, "skip_special_tokens": true,
  "truncate_prompt_tokens": null, "add_generation_prompt": true, "continue_final_message": false,
  "chat_template": null, "documents": [], "thinking_budget": null, "reasoning_budget": -1
})";

void reject_unsupported(const Fields& body, Route route) {
  static const Json kNeutral = json::parse_embedded(kUnsupported);
  for (const auto& field : kNeutral.items()) {
    if (!body.has(field.key()) || body[field.key()] == field.value()) continue;
    body.reject(field.key(), fmt::format("is not supported: leave it out, or set it to {}",
                                         json::to_text(field.value())));
  }
  if (route == Route::kChat) return;
  for (const char* name : {"messages", "tools", "tool_choice", "chat_template_kwargs"}) {
    if (body.has(name)) body.reject(name, "belongs to /v1/chat/completions");
  }
}

std::optional<std::uint64_t> read_seed(const Fields& body) {
  const Json& seed = body["seed"];
  if (seed.is_null()) return std::nullopt;
  if (seed.is_number_unsigned()) return seed.get<std::uint64_t>();
  const std::int64_t number = seed.is_number_integer()
                                  ? seed.get<std::int64_t>()
                                  : body.integer("seed", -kLargestExact, kLargestExact).value();
  // Clients written for llama.cpp send -1 for a random seed.
  return number == -1 ? std::nullopt : std::optional<std::uint64_t>(number);
}

std::vector<engine::LogitBias> read_biases(const Fields& body) {
  const Fields biases = body.object("logit_bias");
  std::vector<engine::LogitBias> list;
  for (const auto& entry : biases.raw().items()) {
    const std::string& key = entry.key();
    engine::Token token = 0;
    const auto parsed = std::from_chars(key.data(), key.data() + key.size(), token);
    if (parsed.ec != std::errc() || parsed.ptr != key.data() + key.size()) {
      biases.reject(key, "is not a token id");
    }
    list.push_back({token, biases.number(key, -100, 100).value_or(0)});
  }
  return list;
}

std::vector<std::string> read_stop_strings(const Fields& body) {
  std::vector<std::string> list;
  // The library iterates over a lone string as over a list of one.
  for (const Json& stop : body["stop"]) {
    if (!stop.is_string()) break;
    list.push_back(stop);
  }
  if (body["stop"].is_object() || list.size() != body["stop"].size()) {
    body.reject("stop", "must be a string or a list of strings");
  }
  return list;
}

std::uint32_t read_max_tokens(const Fields& body) {
  for (const char* name : {"max_completion_tokens", "max_tokens", "n_predict"}) {
    // -1 is llama.cpp's word for no limit.
    if (!body.has(name) || (body[name].is_number() && body[name].get<double>() == -1)) continue;
    return static_cast<std::uint32_t>(*body.integer(name, 1, UINT32_MAX));
  }
  return UINT32_MAX;
}

std::optional<std::uint8_t> read_logprobs(const Fields& body, Route route) {
  const char* name = route == Route::kChat ? "top_logprobs" : "logprobs";
  const std::int64_t count = body.integer(name, 0, kernels::kMaxTopLogprobs).value_or(0);
  if (route == Route::kChat ? body.flag("logprobs").value_or(false) : body.has(name)) return count;
  if (count > 0) body.reject(name, "needs `logprobs`: true");
  return std::nullopt;
}

std::optional<std::string> read_schema(const Fields& body) {
  if (!body.has("response_format")) return std::nullopt;
  const Fields format = body.object("response_format");
  const std::string type = format.text("type").value_or("");
  if (type == "text") return std::nullopt;
  if (type != "json_object" && type != "json_schema") {
    format.reject("type", "must be text, json_object or json_schema");
  }
  // llama.cpp's clients put the schema beside the type.
  if (format.has("schema")) return json::to_text(format.object("schema").raw());
  if (type == "json_object") return grammar::kAnyObject;
  const Fields wrapper = format.object("json_schema");
  if (!wrapper.has("schema")) wrapper.reject("schema", "is missing");
  return json::to_text(wrapper.object("schema").raw());
}

void read_tool_choice(const Fields& body, Options& options) {
  grammar::Constraint& constraint = options.constraint;
  constraint.parallel_calls = body.flag("parallel_tool_calls").value_or(true);
  const Json& choice = body["tool_choice"];
  options.forbid_calls = choice == "none";
  if (choice.is_null() || choice == "auto" || options.forbid_calls) return;
  if (choice.is_object()) {
    constraint.only_tool = body.object("tool_choice").object("function").text("name").value_or("");
  }
  if (choice != "required" && constraint.only_tool.empty()) {
    body.reject(
        "tool_choice",
        R"(must be none, auto, required or {"type": "function", "function": {"name": ...}})");
  }
  constraint.require_call = true;
}

Options read_options(const Fields& body, Route route) {
  const char* repetition = body.has("repeat_penalty") ? "repeat_penalty" : "repetition_penalty";
  Options options{.temperature = body.number("temperature", 0, 2),
                  .top_p = body.number("top_p", 0, 1),
                  .min_p = body.number("min_p", 0, 1),
                  .seed = read_seed(body),
                  .penalties = {.presence = body.number("presence_penalty", -2, 2).value_or(0),
                                .frequency = body.number("frequency_penalty", -2, 2).value_or(0),
                                .repetition = body.number(repetition, 0.01, 10).value_or(1)}};
  if (const auto top_k = body.integer("top_k", -1, INT32_MAX)) {
    options.top_k = std::max<std::int64_t>(*top_k, 0);
  }
  options.biases = read_biases(body);
  options.max_tokens = read_max_tokens(body);
  options.stop_strings = read_stop_strings(body);
  options.ignore_stop_tokens = body.flag("ignore_eos").value_or(false);
  options.constraint.json_schema = read_schema(body);
  options.logprobs = read_logprobs(body, route);
  if (route == Route::kChat) read_tool_choice(body, options);
  return options;
}

Input read_prompt(const Fields& body) {
  const Json* prompt = &body["prompt"];
  // Clients that can send many prompts wrap even one in a list.
  if (prompt->is_array() && prompt->size() == 1 && !prompt->front().is_number()) {
    prompt = &prompt->front();
  }
  if (prompt->is_string()) return prompt->get<std::string>();
  const auto is_token = [](const Json& id) {
    const double number = id.is_number() ? id.get<double>() : NAN;
    return number >= 0 && number <= UINT32_MAX && number == std::floor(number);
  };
  if (!prompt->is_array() || !std::all_of(prompt->begin(), prompt->end(), is_token)) {
    body.reject("prompt", "must be one string, or one list of token ids");
  }
  return prompt->get<std::vector<engine::Token>>();
}

}  // namespace

Parsed parse(const Fields& body, Route route) {
  reject_unsupported(body, route);
  Query query;
  query.model = body.text("model").value_or("");
  query.options = read_options(body, route);
  query.input = route == Route::kChat ? read_conversation(body) : read_prompt(body);
  const Delivery delivery{
      .route = route,
      .stream = body.flag("stream").value_or(false),
      .stream_usage = body.object("stream_options").flag("include_usage").value_or(false),
      .logprobs = query.options.logprobs.has_value()};
  return {std::move(query), make_printer(delivery)};
}

}  // namespace diemux::api::openai
