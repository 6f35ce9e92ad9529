#include "daemon/api/job.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>
#include <random>

#include "daemon/api/error.h"
#include "daemon/engine/adjustments.h"

namespace diemux::api {
namespace {

constexpr std::size_t kMaxStopStrings = 64;
constexpr std::size_t kMaxStopBytes = 1024;
// Real text has about four bytes a token.
constexpr std::size_t kMaxTextBytesPerToken = 32;
// This much is tokenized whatever the context, so that a refusal can give the count.
constexpr std::size_t kLeastTextLimit = 1 << 20;
// Dividing by less could overflow a logit, and such a temperature is greedy in effect.
constexpr float kLeastTemperature = 1e-5F;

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

std::uint64_t read_seed(const Fields& body) {
  const Json& seed = body["seed"];
  if (!seed.is_null() && !seed.is_number_integer()) body.reject("seed", "must be a whole number");
  // Clients written for llama.cpp send -1 for a random seed.
  if (seed.is_number_unsigned() || (!seed.is_null() && seed != -1)) {
    return seed.get<std::uint64_t>();
  }
  std::random_device device;
  return std::uint64_t{device()} << 32 | device();
}

std::vector<engine::LogitBias> read_biases(const Fields& body, std::uint32_t vocabulary) {
  const Fields biases = body.object("logit_bias");
  if (biases.raw().size() > engine::kMaxBiases) {
    body.reject("logit_bias", fmt::format("has over {} tokens", engine::kMaxBiases));
  }
  std::vector<engine::LogitBias> list;
  for (const auto& entry : biases.raw().items()) {
    const std::string& key = entry.key();
    engine::Token token = 0;
    const auto parsed = std::from_chars(key.data(), key.data() + key.size(), token);
    if (parsed.ec != std::errc() || parsed.ptr != key.data() + key.size() || token >= vocabulary) {
      biases.reject(key, fmt::format("is not a token id below {}", vocabulary));
    }
    list.push_back({token, biases.number(key, -100, 100).value_or(0)});
  }
  return list;
}

std::vector<std::string> read_stop_strings(const Fields& body) {
  const Json stops =
      body["stop"].is_array() || !body.has("stop") ? body["stop"] : Json::array({body["stop"]});
  std::vector<std::string> list;
  for (const Json& stop : stops) {
    if (!stop.is_string() || stops.size() > kMaxStopStrings ||
        stop.get_ref<const std::string&>().size() > kMaxStopBytes) {
      body.reject("stop",
                  fmt::format("must be a string or up to {} strings, of up to {} bytes each",
                              kMaxStopStrings, kMaxStopBytes));
    }
    if (!stop.get_ref<const std::string&>().empty()) list.push_back(stop);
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

Delivery read_delivery(const Fields& body, Route route) {
  Delivery delivery{.route = route, .stream = body.flag("stream").value_or(false)};
  delivery.stream_usage = body.object("stream_options").flag("include_usage").value_or(false);
  const char* count = route == Route::kChat ? "top_logprobs" : "logprobs";
  delivery.top_logprobs = body.integer(count, 0, kernels::kMaxTopLogprobs).value_or(0);
  delivery.logprobs =
      route == Route::kChat ? body.flag("logprobs").value_or(false) : body.has(count);
  if (delivery.top_logprobs > 0 && !delivery.logprobs) body.reject(count, "needs `logprobs`: true");
  return delivery;
}

const char* prompt_field(Route route) {
  return route == Route::kChat ? "messages" : "prompt";
}

// Clients recognise these words, and shorten their history.
[[noreturn]] void reject_length(Route route, std::uint32_t context, const std::string& size) {
  throw Error(400,
              fmt::format("This model's maximum context length is {} tokens. However, your {} "
                          "resulted in {}. Shorten the request, or serve with a larger --ctx.",
                          context, prompt_field(route), size),
              prompt_field(route), "context_length_exceeded");
}

// Of a prompt, a message, a part of its content, or a list of these.
std::size_t text_bytes(const Json& value) {
  if (value.is_string()) return value.get_ref<const std::string&>().size();
  if (value.is_object())
    return text_bytes(Fields(value)[value.contains("text") ? "text" : "content"]);
  if (!value.is_array()) return 0;
  std::size_t bytes = 0;
  for (const Json& item : value) bytes += text_bytes(item);
  return bytes;
}

// Tokenizing the largest body takes many seconds and most of a gigabyte.
void reject_hopeless_size(const Fields& body, Route route, std::uint32_t context) {
  const Json& prompt = body[prompt_field(route)];
  if (route == Route::kChat && prompt.size() > context) {
    reject_length(route, context, fmt::format("{} messages", prompt.size()));
  }
  const std::size_t bytes = text_bytes(prompt);
  if (bytes > std::max(kMaxTextBytesPerToken * context, kLeastTextLimit)) {
    reject_length(route, context, fmt::format("{} bytes of text", bytes));
  }
}

void check_length(const Job& job, std::uint32_t context) {
  const std::size_t length = job.request.prompt.size();
  if (length == 0) throw Error(400, "the prompt is empty", prompt_field(job.delivery.route));
  if (length > context)
    reject_length(job.delivery.route, context, fmt::format("{} tokens", length));
}

void reject_unsupported(const Fields& body, Route route) {
  static const Json kNeutral = Json::parse(kUnsupported);
  for (const auto& field : kNeutral.items()) {
    if (!body.has(field.key()) || body[field.key()] == field.value()) continue;
    body.reject(field.key(), fmt::format("is not supported: leave it out, or set it to {}",
                                         to_text(field.value())));
  }
  if (route == Route::kChat) return;
  for (const char* name : {"messages", "tools", "tool_choice", "chat_template_kwargs"}) {
    if (body.has(name)) body.reject(name, "belongs to /v1/chat/completions");
  }
}

void read_sampling(const Fields& body, std::uint32_t vocabulary, Job& job) {
  kernels::Sampling& sampling = job.request.sampling;
  sampling.seed = read_seed(body);
  sampling.temperature = body.number("temperature", 0, 2).value_or(sampling.temperature);
  sampling.top_p = body.number("top_p", 0, 1).value_or(sampling.top_p);
  sampling.min_p = body.number("min_p", 0, 1).value_or(sampling.min_p);
  sampling.top_k =
      std::max<std::int64_t>(body.integer("top_k", -1, INT32_MAX).value_or(sampling.top_k), 0);
  if (sampling.temperature < kLeastTemperature || sampling.top_p == 0) {
    sampling.temperature = 0;
    sampling.top_p = 1;
  }
  sampling.wants_logprob = job.delivery.logprobs ? 1 : 0;
  sampling.top_logprobs = static_cast<std::uint8_t>(job.delivery.top_logprobs);

  const char* repetition = body.has("repeat_penalty") ? "repeat_penalty" : "repetition_penalty";
  job.request.penalties = {.presence = body.number("presence_penalty", -2, 2).value_or(0),
                           .frequency = body.number("frequency_penalty", -2, 2).value_or(0),
                           .repetition = body.number(repetition, 0.01, 10).value_or(1)};
  job.request.biases = read_biases(body, vocabulary);
  job.request.max_tokens = read_max_tokens(body);
  job.stop_strings = read_stop_strings(body);
}

}  // namespace

Job read_job(Route route, const Fields& body, const ModelTraits& model) {
  reject_unsupported(body, route);
  reject_hopeless_size(body, route, model.context);
  Job job{.delivery = read_delivery(body, route)};
  job.request.sampling = model.sampling;
  read_sampling(body, model.vocabulary, job);
  try {
    (route == Route::kChat ? read_conversation : read_text_prompt)(body, model, job);
  } catch (const text::InputError& error) {
    throw Error(400, error.what());
  }
  check_length(job, model.context);

  if (!body.flag("ignore_eos").value_or(false)) {
    job.request.stop_tokens = model.language.tokenizer.stop_tokens();
  } else if (job.request.constraint) {
    body.reject("ignore_eos", "cannot be combined with an enforced format");
  }
  return job;
}

}  // namespace diemux::api
