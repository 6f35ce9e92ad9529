#include <fmt/core.h>

#include <algorithm>
#include <memory>
#include <numeric>

#include "daemon/cli/model_options.h"
#include "daemon/launch/launch.h"
#include "daemon/launch/speculation_options.h"
#include "daemon/pipeline/die_pipeline.h"
#include "model/gguf/pending_file.h"

namespace diemux::cli {
namespace {

constexpr std::uint64_t kLogitsInFlightBytes = 256 << 20;

struct Arguments {
  launch::RigOptions rig;
  launch::ModelOptions model;
  std::vector<std::uint32_t> tokens;
  std::string out;
  std::uint32_t chunk = 64;
  bool decode = false;
};

split::Plan plan_for(const Arguments& arguments, const arch::Model& model,
                     const rig::RigInfo& rig) {
  const std::uint32_t drafts = arguments.model.draft_tokens.value_or(0);
  const auto count = static_cast<std::uint32_t>(arguments.tokens.size()) + drafts;
  const std::uint32_t highest = *std::max_element(arguments.tokens.begin(), arguments.tokens.end());
  if (highest >= model.facts().vocabulary) {
    throw launch::OptionError(fmt::format("--tokens: {} is outside the vocabulary of {} tokens",
                                          highest, model.facts().vocabulary));
  }
  split::PlanRequest request = launch::plan_request(rig, arguments.model);
  request.context = request.context.value_or(count);
  if (count > request.context) {
    throw launch::OptionError(
        fmt::format("{} tokens do not fit --ctx {}", count, *request.context));
  }
  request.step_rows = request.step_outputs =
      arguments.decode ? 1 : std::min(arguments.chunk, count);
  if (drafts > 0) {
    // A snapshot serves as the journal, whose length goes by a step's rows.
    request.needs_drafter = true;
    request.snapshots = 1;
    request.step_rows = std::max(request.step_rows, kernels::kMaxSpans * (drafts + 1));
  }
  return split::choose_plan(model, request);
}

void save(const pipeline::Pipeline& pipeline, const pipeline::StepResult& result,
          gguf::PendingFile& out) {
  if (!result.failure.empty()) throw std::runtime_error(std::string(result.failure));
  for (std::uint32_t row = 0; row < result.predictions.size(); ++row) {
    if (result.predictions[row].status != kernels::PredictionStatus::kOk) {
      throw std::runtime_error(fmt::format(
          "step {} gave a logit that is NaN or infinite; the model may be damaged", result.number));
    }
    out.append(std::as_bytes(pipeline.logits(result.number, row)));
  }
}

void compute(const Arguments& arguments, launch::Session& session, gguf::PendingFile& out) {
  const std::uint32_t drafts = arguments.model.draft_tokens.value_or(0);
  const arch::Model model =
      drafts > 0 ? session.open_model(arguments.model) : session.open_model(arguments.model.model);
  model.require_generation();
  if (drafts > 0 && model.drafter() == arch::DrafterKind::kNone) {
    throw launch::OptionError(
        "--draft-tokens needs an MTP head or --draft here: lookup has no logits");
  }
  const split::Plan plan = plan_for(arguments, model, session.rig().info());
  launch::announce(session.rig().info(), plan);
  const std::uint64_t step_bytes = 4ULL * model.facts().vocabulary * plan.capacity.step_outputs;
  const auto depth = static_cast<std::uint32_t>(
      std::clamp<std::uint64_t>(kLogitsInFlightBytes / step_bytes, 1, plan.stage_count() + 1));
  pipeline::Deployment deployment(session.rig(), model, plan, {.depth = depth, .has_logits = true});
  deployment.load(pipeline::load_progress_on_stderr());
  pipeline::DiePipeline pipeline(deployment);

  std::vector<std::uint16_t> pages(plan.capacity.kv_pages);
  std::iota(pages.begin(), pages.end(), 0);
  const std::span tokens(arguments.tokens);
  const std::uint32_t chunk =
      arguments.decode ? 1 : std::min(arguments.chunk, plan.capacity.step_outputs);
  std::uint32_t position = 0;
  while (position < tokens.size() || pipeline.in_flight() > 0) {
    if (position == tokens.size() || pipeline.in_flight() == depth) {
      save(pipeline, pipeline.wait().value(), out);
      continue;
    }
    // Drafts follow only a generated row, so the last token is then fed as one.
    const auto left = static_cast<std::uint32_t>(tokens.size() - position);
    const bool is_drafting = drafts > 0 && left == 1;
    const std::uint32_t rows = std::min(chunk, drafts > 0 && left > 1 ? left - 1 : left);
    // A drafter takes in what the model has drawn, which must be the next token where there is one.
    const kernels::Adjustment next{.token = rows < left ? tokens[position + rows] : 0,
                                   .bias = 1e30F};
    const kernels::Filter filter{.adjustments = {&next, 1}};
    const kernels::SpanInput span{.tokens = tokens.subspan(position, rows),
                                  .position = position,
                                  .pages = pages,
                                  .output_count = rows,
                                  .sampling = {.wants_logits = 1},
                                  .filters = {&filter, drafts > 0 && rows < left ? 1U : 0U},
                                  .journal = 1,
                                  .follows = drafts > 0,
                                  .draft_passes = is_drafting ? drafts : 0};
    pipeline.submit(
        arguments.decode || is_drafting ? kernels::RowKind::kDecode : kernels::RowKind::kPrefill,
        {&span, 1});
    position += rows;
  }
}

int run(const Arguments& arguments) {
  if (arguments.tokens.empty()) throw UsageError("--tokens needs at least one token");
  if (arguments.chunk == 0) throw UsageError("--chunk is at least 1");
  if (arguments.rig.sim_timed) throw UsageError("timed dies compute no logits");
  launch::check_speculation(arguments.model);
  if (launch::asks_for_speculation(arguments.model) && !arguments.model.draft_tokens) {
    throw UsageError("to save a drafter's logits too, say how many with --draft-tokens");
  }
  // The server fills the file, and only this process may have the right to give it its name.
  gguf::PendingFile out(arguments.out);
  const int code =
      launch::run_server(arguments.rig, {.models = launch::sources_of(arguments.model)},
                         [&](launch::Session& session) {
                           compute(arguments, session, out);
                           return kExitSuccess;
                         });
  if (code == kExitSuccess) out.commit();
  return code;
}

Command describe() {
  const auto arguments = std::make_shared<Arguments>();
  std::vector<Option> options{
      {"--tokens", &arguments->tokens, "Token ids, as 1,2,3", true},
      {"--out", &arguments->out, "The file for the logits: little-endian F32, a row a token", true},
      {"--chunk", &arguments->chunk, "The most tokens in a step (default 64)"},
      {"--decode", &arguments->decode, "Feed the tokens one by one, as if they were generated"},
  };
  add_model_options(options, arguments->model);
  add_rig_options(options, arguments->rig);
  return {"logits", "Run tokens through the dies and save every position's logits", options,
          [arguments] { return run(*arguments); }};
}

const Registration kRegistration(describe);

}  // namespace
}  // namespace diemux::cli
