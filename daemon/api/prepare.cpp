#include "daemon/api/prepare.h"

#include <fmt/core.h>

#include <algorithm>
#include <random>

#include "daemon/api/error.h"
#include "daemon/api/mask_thread.h"
#include "daemon/api/passages.h"
#include "daemon/api/steering.h"
#include "daemon/engine/adjustments.h"
#include "daemon/service/infill.h"
#include "model/text/utf8.h"

namespace diemux::api {
namespace {

using chat::Part;
using chat::Unfit;

constexpr std::size_t kMaxStopStrings = 64;
// Each has a grammar of its own, which may take 32 MiB.
constexpr std::size_t kMaxEnforcedChoices = 8;
// Dividing by less could overflow a logit, and such a temperature is greedy in effect.
constexpr float kLeastTemperature = 1e-5F;

chat::Prompt fitting_prompt(const Input& input, const Options& options, const ModelTraits& model) {
  chat::Prompt prompt = prompt_of(input, options, model);
  const Part part =
      std::holds_alternative<chat::Conversation>(input) ? Part::kMessages : Part::kPrompt;
  if (prompt.tokens.empty()) throw Unfit(part, "is empty");
  if (prompt.tokens.size() > model.context) {
    throw TooLong(part, prompt.tokens.size(), "tokens", model.context);
  }
  if (options.forbid_calls) prompt.reply_format.tools.clear();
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

std::vector<engine::Token> stop_tokens_for(const Input& input, const Options& options,
                                           const text::Tokenizer& tokenizer) {
  if (options.ignore_stop_tokens) return {};
  std::vector<engine::Token> tokens = tokenizer.stop_tokens();
  if (std::holds_alternative<Gap>(input)) {
    std::ranges::copy(service::find_infill_markers(tokenizer).value().ends,
                      std::back_inserter(tokens));
  }
  return tokens;
}

// Null if the reply is free. Otherwise `format` learns of it.
std::unique_ptr<engine::Constraint> enforce(const Query& query, const Input& input,
                                            chat::ReplyFormat& format, const ModelTraits& model) {
  const Options& options = query.options;
  const auto* conversation = std::get_if<chat::Conversation>(&input);
  const bool continues = conversation != nullptr && conversation->continues_last;
  auto matcher = model.language.grammars.matcher(options.constraint, format);
  if (!matcher) return nullptr;
  if (options.ignore_stop_tokens) {
    throw Unfit(Part::kIgnoreStop, "cannot be combined with an enforced format");
  }
  if (continues && options.constraint.json_schema) {
    throw Unfit(Part::kMessages, "cannot end with the start of a reply whose format is enforced");
  }
  if (options.echo && options.logprobs) {
    throw Unfit(Part::kPrompt, "cannot be scored if the reply's format is enforced");
  }
  if (query.inputs.size() * query.copies > kMaxEnforcedChoices) {
    throw Error(400, fmt::format("a format is enforced on at most {} choices of one request",
                                 kMaxEnforcedChoices));
  }
  format.enforcement = matcher->enforcement();
  return make_mask_thread(std::move(matcher), model.vocabulary);
}

std::string text_to_echo(const Input& input, const text::Tokenizer& tokenizer) {
  if (const auto* text = std::get_if<std::string>(&input)) return *text;
  std::string text;
  for (const engine::Token token : std::get<std::vector<engine::Token>>(input)) {
    text += tokenizer.spelling(token);
  }
  return text::valid_utf8(text);
}

// Only generated rows have logprobs, so all of the prompt but its first token is dictated.
void score_prompt(engine::Job& job, Choice::Brief& brief, std::uint32_t vocabulary) {
  brief.scored_prompt = job.prompt;
  const std::uint64_t dictated = job.prompt.size() - 1;
  job.constraint = make_dictation({job.prompt.begin() + 1, job.prompt.end()}, vocabulary);
  job.prompt.resize(1);
  job.max_tokens = std::clamp<std::uint64_t>(dictated + brief.max_tokens, 1, UINT32_MAX);
  job.stop_tokens.clear();
}

Prepared prepare_choice(const Query& query, const Input& input, chat::Prompt prompt,
                        const ModelTraits& model) {
  const Options& options = query.options;
  const text::Tokenizer& tokenizer = model.language.tokenizer;
  Choice::Brief brief{.prompt_tokens = static_cast<std::uint32_t>(prompt.tokens.size()),
                      .max_tokens = options.max_tokens.value_or(UINT32_MAX),
                      .stop_tokens = stop_tokens_for(input, options, tokenizer),
                      .stop_strings = usable_stop_strings(
                          options.stop_strings.value_or(std::vector<std::string>())),
                      .patience_s = options.patience_s,
                      .top_logprobs = options.logprobs,
                      .echo = options.echo ? text_to_echo(input, tokenizer) : "",
                      .streams_calls = options.streams_calls};
  engine::Job job{.prompt = std::move(prompt.tokens),
                  .branch_points = std::move(prompt.snapshot_positions),
                  .max_tokens = std::max(brief.max_tokens, 1U),
                  .stop_tokens = brief.stop_tokens,
                  .sampling = sampling_for(options, model.sampling),
                  .penalties = {.presence = options.presence_penalty.value_or(0),
                                .frequency = options.frequency_penalty.value_or(0),
                                .repetition = options.repetition_penalty.value_or(1)},
                  .biases = options.biases.value_or(std::vector<engine::LogitBias>())};
  chat::ReplyFormat& format = prompt.reply_format;
  job.constraint =
      limit_reasoning(options.max_reasoning_tokens.value_or(UINT32_MAX), format, tokenizer,
                      model.vocabulary, enforce(query, input, format, model));
  if (options.echo && options.logprobs) score_prompt(job, brief, model.vocabulary);
  return {std::move(job), Choice(std::move(brief), std::move(format), tokenizer)};
}

void require_kind(const Query& query, const ModelTraits& model) {
  const arch::Pooling pooling = model.description.pooling;
  const char* generates = "generates text";
  const char* embeds = "embeds text";
  const char* reranks = "reranks documents";
  const char* asked = !query.passages ? generates : query.passages->question ? reranks : embeds;
  const char* offered = pooling == arch::Pooling::kNone   ? generates
                        : pooling == arch::Pooling::kRank ? reranks
                                                          : embeds;
  if (asked == offered) return;
  throw Unfit(Part::kModel,
              fmt::format("must be one that {}, but {} only {}", asked, model.name, offered));
}

}  // namespace

std::vector<Prepared> prepare(const Query& query, const ModelTraits& model) {
  require_kind(query, model);
  if (query.passages) return prepare_passages(*query.passages, model);
  if (query.options.biases) check_biases(*query.options.biases, model.vocabulary);
  std::vector<Prepared> all;
  for (const Input& input : query.inputs) {
    const chat::Prompt prompt = fitting_prompt(input, query.options, model);
    for (std::uint32_t copy = 0; copy < query.copies; ++copy) {
      all.push_back(prepare_choice(query, input, prompt, model));
      all.back().job.sampling.seed += copy;
    }
  }
  return all;
}

}  // namespace diemux::api
