#include "daemon/bench/prompts.h"

#include <fmt/core.h>
#include <spdlog/spdlog.h>

#include <algorithm>

#include "daemon/bench/prompt_file.h"
#include "daemon/engine/drive.h"
#include "daemon/launch/drafting.h"
#include "model/chat/chat_template.h"

namespace diemux::bench {
namespace {

using engine::Token;

// As a user's message, or as plain text for a model that has no template.
std::vector<std::vector<Token>> tokenize(const gguf::File& file, const text::Tokenizer& tokenizer,
                                         const std::vector<std::string>& prompts) {
  std::optional<chat::ChatTemplate> chat;
  if (const std::string source = text::read_chat_template(file); !source.empty()) {
    chat.emplace(source, tokenizer);
  }
  std::vector<std::vector<Token>> all;
  all.reserve(prompts.size());
  for (const std::string& prompt : prompts) {
    all.push_back(chat ? chat->prompt({.messages = {{.content = prompt}}}).tokens
                       : tokenizer.encode_prompt(prompt));
  }
  return all;
}

split::Plan plan_for(const arch::Model& model, const rig::RigInfo& rig, const Options& options,
                     const std::vector<std::vector<Token>>& prompts) {
  split::PlanRequest request = launch::plan_request(rig, options.model);
  const std::size_t tokens =
      std::ranges::max(prompts, {}, &std::vector<Token>::size).size() + options.generate;
  request.context = request.context.value_or(tokens);
  if (tokens > request.context) {
    throw launch::OptionError(
        fmt::format("{} tokens do not fit --ctx {}", tokens, *request.context));
  }
  request.snapshots = 2;
  request.step_rows = options.chunk;
  return split::choose_plan(model, request);
}

struct Reply {
  std::vector<Token> tokens;
  double tokens_per_s = 0;
  std::uint64_t steps = 0;
  engine::DraftCounts drafts;
};

// One scheduler for all replies, so that it learns from them as a daemon's does.
class Replier : private engine::Observer {
 public:
  Replier(pipeline::Pipeline& pipeline, const engine::SchedulerSettings& settings)
      : pipeline_(pipeline), scheduler_(settings, *this) {}

  Reply ask(engine::Job job, const engine::SchedulerSettings& settings) {
    // This empties the prefix cache too.
    scheduler_.pause(std::nullopt);
    scheduler_.resume(settings);
    reply_ = {};
    reply_.tokens.reserve(job.max_tokens);
    is_over_ = !scheduler_.submit(std::move(job));
    while (reply_.tokens.empty() && !is_over_) engine::drive(scheduler_, pipeline_);
    const protocol::Time start = pipeline_.now();
    const std::uint64_t steps_before = scheduler_.counts().steps;
    while (!is_over_) engine::drive(scheduler_, pipeline_);
    if (!failure_.empty()) throw std::runtime_error(failure_);
    reply_.steps = scheduler_.counts().steps - steps_before;
    if (reply_.steps > 0) {
      reply_.tokens_per_s = static_cast<double>(reply_.tokens.size() - 1) /
                            protocol::seconds(pipeline_.now() - start);
    }
    while (pipeline_.in_flight() > 0) engine::drive(scheduler_, pipeline_);
    return reply_;
  }

 private:
  void on_start(engine::RequestId /*id*/, std::uint32_t /*cached_tokens*/) override {}
  void on_token(engine::RequestId /*id*/, const kernels::Prediction& prediction,
                engine::DraftCounts drafts) override {
    reply_.tokens.push_back(prediction.chosen.token);
    reply_.drafts = drafts;
  }
  void on_end(engine::RequestId /*id*/, engine::Outcome /*outcome*/,
              std::string_view reason) override {
    is_over_ = true;
    failure_ = reason;
  }

  pipeline::Pipeline& pipeline_;
  engine::Scheduler scheduler_;
  Reply reply_;
  bool is_over_ = false;
  std::string failure_;
};

// `ask(true)` speculates.
template <typename Ask>
PromptRow compare(std::uint32_t runs, Ask ask) {
  PromptRow row;
  std::vector<double> rates;
  std::vector<double> plain_rates;
  for (std::uint32_t run = 0; run < runs; ++run) {
    // The order alternates, so that a steady drift favours neither.
    const Reply first = ask(run % 2 == 1);
    const Reply second = ask(run % 2 == 0);
    if (first.tokens != second.tokens) {
      throw std::runtime_error("speculation has changed a reply; run `diemux selftest`");
    }
    const Reply& guessed = run % 2 == 1 ? first : second;
    rates.push_back(guessed.tokens_per_s);
    plain_rates.push_back((run % 2 == 1 ? second : first).tokens_per_s);
    row.reply_tokens = guessed.tokens.size();
    row.tokens += guessed.tokens.size() - 1;
    row.steps += guessed.steps;
    row.drafts.drafted += guessed.drafts.drafted;
    row.drafts.accepted += guessed.drafts.accepted;
  }
  row.tokens_per_s = median(rates);
  row.plain_tokens_per_s = median(plain_rates);
  return row;
}

}  // namespace

PromptResults run_prompts(launch::Session& session, const Options& options,
                          const std::string& file) {
  const std::vector<std::string> texts = parse_prompts(options.prompts, file);
  const arch::Model model = session.open_model(options.model);
  model.require_generation();
  const text::Tokenizer tokenizer(text::read_vocabulary(model.file()));
  const std::vector<std::vector<Token>> prompts = tokenize(model.file(), tokenizer, texts);
  const split::Plan plan = plan_for(model, session.rig().info(), options, prompts);
  launch::announce(session.rig().info(), plan);
  pipeline::Deployment deployment(session.rig(), model, plan,
                                  {.depth = engine::depth_for(plan.stage_count())});
  deployment.load(pipeline::load_progress_on_stderr());
  pipeline::DiePipeline pipeline(deployment);

  PromptResults results{.model = options.model.model,
                        .rig = session.rig().info(),
                        .device = pipeline.group()[0].info().name,
                        .dies = deployment.shape().die_count(),
                        .drafters = launch::drafter_names(model, plan, options.model)};
  const engine::SchedulerSettings guessing = launch::scheduler_settings(deployment, options.model);
  engine::SchedulerSettings plain = guessing;
  plain.speculation = {};
  Replier replier(pipeline, plain);
  for (const std::vector<Token>& prompt : prompts) {
    spdlog::info("timing prompt {} of {}", results.rows.size() + 1, prompts.size());
    results.rows.push_back(compare(options.repeat, [&](bool speculates) {
      return replier.ask(
          {.prompt = prompt,
           .max_tokens = options.generate,
           .stop_tokens = tokenizer.stop_tokens(),
           .sampling = {.seed = 1, .temperature = static_cast<float>(options.temperature)}},
          speculates ? guessing : plain);
    }));
    results.rows.back().prompt_tokens = prompt.size();
  }
  return results;
}

}  // namespace diemux::bench
