#include "daemon/api/prepare.h"

#include <fmt/core.h>

#include <algorithm>
#include <random>

#include "daemon/api/error.h"
#include "daemon/api/mask_thread.h"
#include "daemon/engine/adjustments.h"

namespace diemux::api {
namespace {

using chat::Part;
using chat::Unfit;

constexpr std::size_t kMaxStopStrings = 64;
constexpr std::size_t kMaxStopBytes = 1024;
// Real text has about four bytes a token.
constexpr std::size_t kMaxTextBytesPerToken = 32;
// This much is tokenized whatever the context, so that a refusal can give the count.
constexpr std::size_t kLeastTextLimit = 1 << 20;
// Dividing by less could overflow a logit, and such a temperature is greedy in effect.
constexpr float kLeastTemperature = 1e-5F;

// Tokenizing the largest body takes many seconds and most of a gigabyte.
std::size_t max_text_bytes(std::uint32_t context) {
  return std::max(kMaxTextBytesPerToken * context, kLeastTextLimit);
}

void refuse_hopeless_text(Part part, std::size_t bytes, std::uint32_t context) {
  if (bytes > max_text_bytes(context)) throw TooLong(part, bytes, "bytes of text", context);
}

chat::Prompt prompt_for(const chat::Conversation& conversation, const ModelTraits& model) {
  const std::vector<chat::Message>& messages = conversation.messages;
  if (messages.size() > model.context) {
    throw TooLong(Part::kMessages, messages.size(), "messages", model.context);
  }
  std::size_t bytes = 0;
  for (const chat::Message& message : messages) bytes += message.content.size();
  refuse_hopeless_text(Part::kMessages, bytes, model.context);
  if (!model.language.chat) throw Unfit(Part::kModel, "cannot chat: " + model.language.why_no_chat);
  try {
    return model.language.chat->prompt(conversation, max_text_bytes(model.context));
  } catch (const chat::TooMuchText& text) {
    throw TooLong(Part::kMessages, text.bytes, "bytes of text", model.context);
  }
}

chat::Prompt prompt_for(const std::string& text, const ModelTraits& model) {
  refuse_hopeless_text(Part::kPrompt, text.size(), model.context);
  return {.tokens = model.language.tokenizer.encode_prompt(text)};
}

chat::Prompt prompt_for(const std::vector<engine::Token>& tokens, const ModelTraits& model) {
  if (std::ranges::any_of(tokens, [&](engine::Token id) { return id >= model.vocabulary; })) {
    throw Unfit(Part::kPrompt, fmt::format("must hold token ids below {}", model.vocabulary));
  }
  return {.tokens = tokens};
}

chat::Prompt fitting_prompt(const Query& query, const ModelTraits& model) {
  chat::Prompt prompt =
      std::visit([&model](const auto& input) { return prompt_for(input, model); }, query.input);
  const Part part =
      std::holds_alternative<chat::Conversation>(query.input) ? Part::kMessages : Part::kPrompt;
  if (prompt.tokens.empty()) throw Unfit(part, "is empty");
  if (prompt.tokens.size() > model.context) {
    throw TooLong(part, prompt.tokens.size(), "tokens", model.context);
  }
  return prompt;
}

std::uint64_t random_seed() {
  std::random_device device;
  return std::uint64_t{device()} << 32 | device();
}

kernels::Sampling sampling_for(const Options& options, kernels::Sampling sampling) {
  sampling.seed = options.seed ? *options.seed : random_seed();
  sampling.temperature = options.temperature.value_or(sampling.temperature);
  sampling.top_p = options.top_p.value_or(sampling.top_p);
  sampling.min_p = options.min_p.value_or(sampling.min_p);
  sampling.top_k = options.top_k.value_or(sampling.top_k);
  if (sampling.temperature < kLeastTemperature || sampling.top_p == 0) {
    sampling.temperature = 0;
    sampling.top_p = 1;
  }
  sampling.wants_logprob = options.logprobs ? 1 : 0;
  sampling.top_logprobs = options.logprobs.value_or(0);
  return sampling;
}

void check_biases(const std::vector<engine::LogitBias>& biases, std::uint32_t vocabulary) {
  if (biases.size() > engine::kMaxBiases) {
    throw Unfit(Part::kBiases, fmt::format("has over {} tokens", engine::kMaxBiases));
  }
  for (const engine::LogitBias& bias : biases) {
    if (bias.token < vocabulary) continue;
    throw Unfit(Part::kBias, fmt::format("is not a token id below {}", vocabulary), bias.token);
  }
}

std::vector<std::string> usable_stop_strings(std::vector<std::string> stops) {
  const auto is_long = [](const std::string& stop) { return stop.size() > kMaxStopBytes; };
  if (stops.size() > kMaxStopStrings || std::ranges::any_of(stops, is_long)) {
    throw Unfit(Part::kStopStrings, fmt::format("must be up to {} strings, of up to {} bytes each",
                                                kMaxStopStrings, kMaxStopBytes));
  }
  std::erase(stops, "");
  return stops;
}

}  // namespace

Prepared prepare(const Query& query, const ModelTraits& model) {
  const Options& options = query.options;
  check_biases(options.biases, model.vocabulary);
  std::vector<std::string> stop_strings = usable_stop_strings(options.stop_strings);
  chat::Prompt prompt = fitting_prompt(query, model);
  if (options.forbid_calls) prompt.reply_format.tools.clear();

  engine::Job job{.prompt = std::move(prompt.tokens),
                  .branch_points = std::move(prompt.snapshot_positions),
                  .max_tokens = options.max_tokens,
                  .sampling = sampling_for(options, model.sampling),
                  .penalties = options.penalties,
                  .biases = options.biases};
  if (!options.ignore_stop_tokens) job.stop_tokens = model.language.tokenizer.stop_tokens();
  if (auto matcher = model.language.grammars.matcher(options.constraint, prompt.reply_format)) {
    if (options.ignore_stop_tokens) {
      throw Unfit(Part::kIgnoreStop, "cannot be combined with an enforced format");
    }
    prompt.reply_format.enforcement = matcher->enforcement();
    job.constraint = make_mask_thread(std::move(matcher), model.vocabulary);
  }
  return {std::move(job), {std::move(prompt.reply_format), std::move(stop_strings)}};
}

}  // namespace diemux::api
