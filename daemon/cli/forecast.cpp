#include "daemon/forecast/forecast.h"

#include <fmt/core.h>

#include <iostream>
#include <limits>
#include <memory>

#include "daemon/cli/command.h"
#include "daemon/cli/model_options.h"
#include "daemon/cli/open_model.h"
#include "daemon/launch/drafting.h"
#include "daemon/launch/session.h"
#include "daemon/launch/speculation_options.h"
#include "kernels/ops/k80_times.h"

namespace diemux::cli {
namespace {

constexpr std::uint32_t kMaxUsers = 256;
constexpr double kNotGiven = -std::numeric_limits<double>::max();

struct Arguments {
  launch::ModelOptions model;
  std::string rig = "swap";
  std::string standby = "on";
  std::uint32_t swap_us = protocol::kModelledSwapUs;
  std::uint32_t visit_us = protocol::kModelledVisitUs;
  std::uint32_t prompt_tokens = 16384;
  std::optional<std::uint32_t> users;
  double accept = kNotGiven;
  bool json = false;
};

split::Plan plan_on_k80s(const arch::Model& model, const Arguments& arguments) {
  rig::RigInfo rig{.backend = rig::Backend::kTimed};
  for (std::uint32_t die = 0; die < protocol::kMaxDies; ++die) {
    rig.dies.push_back(
        {.index = die, .card = die / 2, .free_bytes = std::uint64_t{launch::kK80DieMib} << 20});
  }
  split::PlanRequest request = launch::plan_request(rig, arguments.model);
  if (!request.context) request.context = arguments.prompt_tokens;
  if (!request.die_count) request.die_count = split::make_plan(model, request).stages.size();
  request.sequences = std::max(arguments.users.value_or(2 * *request.die_count), 2U);
  // For a journal, and beside it the one that the scheduler always keeps.
  if (arguments.accept != kNotGiven) request.snapshots = 2;
  return split::make_plan(model, request);
}

struct Row {
  const char* key;
  std::string label;
  double with_overlap;
  double without;
};

// One user's rate with the drafter that `serve` would rely on.
Row speculation_row(const arch::Model& model, const split::Plan& plan, forecast::ModelledSlot slot,
                    const Arguments& arguments, const std::string& drafter) {
  const forecast::Assumption assumed{arguments.accept, arguments.model.draft_tokens.value_or(0)};
  Row row{"speculating_tokens_per_s",
          fmt::format("  with {}, if {:g}% of guesses are right", drafter, 100 * arguments.accept)};
  slot.overlap = true;
  row.with_overlap = forecast::forecast_speculation(model, plan, slot, assumed);
  slot.overlap = false;
  row.without = forecast::forecast_speculation(model, plan, slot, assumed);
  return row;
}

// `drafter` is empty without --accept.
void print(const std::vector<Row>& rows, const Arguments& arguments, std::size_t dies,
           const std::string& drafter) {
  const double speedup = rows[0].without / rows[0].with_overlap;
  const double share = speedup / static_cast<double>(dies);
  if (arguments.json) {
    std::cout << fmt::format(R"({{"modelled": true, "dies": {}, "prompt_share": {})", dies, share);
    if (!drafter.empty()) {
      std::cout << fmt::format(R"(, "drafter": "{}", "assumed_acceptance": {})", drafter,
                               arguments.accept);
    }
    for (const Row& row : rows) {
      std::cout << fmt::format(R"(, "{0}": {1}, "{0}_without_overlap": {2})", row.key,
                               row.with_overlap, row.without);
    }
    std::cout << "}\n";
    return;
  }
  const kernels::DieSpeeds& speeds = kernels::k80::kSpeeds;
  std::cout << fmt::format(
      "A model, not a measurement: {} K80 dies ({}) of up to {:g} GB/s and {:g} TFLOP/s, {:g} GB/s "
      "links.\n"
      "\n{:52} {:>9} {:>11}\n",
      dies, arguments.rig, speeds.memory_bytes_per_s / 1e9, speeds.flops_per_s / 1e12,
      speeds.link_bytes_per_s / 1e9, "", "overlap", "no overlap");
  for (const Row& row : rows) {
    std::cout << fmt::format("{:52} {:9.2f} {:11.2f}\n", row.label, row.with_overlap, row.without);
  }
  std::cout << fmt::format(
      "\nOverlap reads the prompt {:.2f} times as fast: {:.1f}% of {} times.\n", speedup,
      100 * share, dies);
  if (!drafter.empty()) {
    std::cout << "The share of right guesses is assumed. `diemux bench --prompts` measures it.\n";
  }
}

int run(const Arguments& arguments) {
  if (arguments.users == 0U || arguments.users > kMaxUsers) {
    throw UsageError(fmt::format("--users must be from 1 to {}", kMaxUsers));
  }
  if (arguments.prompt_tokens < forecast::kUserPromptTokens + forecast::kUserReplyTokens) {
    throw UsageError("--prompt must be long: 512 tokens at least");
  }
  launch::check_speculation(arguments.model);
  const bool speculates = arguments.accept != kNotGiven;
  if (speculates && !(arguments.accept >= 0 && arguments.accept <= 1)) {
    throw UsageError("--accept must be from 0 to 1, as 0.75");
  }
  if (speculates ? arguments.model.speculate == "off"
                 : launch::asks_for_speculation(arguments.model)) {
    throw UsageError(speculates ? "--accept cannot go with --speculate off"
                                : "a forecast of speculation needs --accept");
  }
  const ModelFiles files = open_model_files(arguments.model);
  const arch::Model model(files.model);
  const split::Plan plan = plan_on_k80s(model, arguments);
  const auto dies = static_cast<std::uint32_t>(plan.stages.size());
  const forecast::Workload workload{arguments.prompt_tokens, arguments.users.value_or(2 * dies)};
  forecast::ModelledSlot slot{
      .swap = std::chrono::microseconds(arguments.rig == "swap" ? arguments.swap_us : 0),
      .visit = std::chrono::microseconds(arguments.visit_us),
      .standby = arguments.standby == "on"};
  const forecast::Figures on = forecast::forecast(model, plan, slot, workload);
  slot.overlap = false;
  const forecast::Figures off = forecast::forecast(model, plan, slot, workload);

  const auto row = [&](const char* key, std::string label, double forecast::Figures::*figure) {
    return Row{key, std::move(label), on.*figure, off.*figure};
  };
  using forecast::Figures;
  std::vector<Row> rows{
      row("prompt_s", fmt::format("A prompt of {} tokens, seconds", workload.prompt_tokens),
          &Figures::prompt_s),
      row("shared_prompt_s", "  while one user streams, seconds", &Figures::shared_prompt_s),
      row("longest_token_gap_s", "  that user's longest wait for a token, seconds",
          &Figures::longest_token_gap_s),
      row("one_user_tokens_per_s", "One user, tokens/s", &Figures::one_user_tokens_per_s),
      row("users_tokens_per_s", fmt::format("{} users, tokens/s in all", workload.users),
          &Figures::users_tokens_per_s),
      row("users_busy_share", "  share of the time that a die is busy",
          &Figures::users_busy_share)};
  std::string drafter;
  if (speculates) {
    const arch::Model drafted =
        launch::with_drafter(model, arguments.model, files.head, files.draft);
    const split::Plan its_plan = plan_on_k80s(drafted, arguments);
    if (its_plan.stages.size() != dies) {
      throw UsageError(fmt::format("the drafter needs --dies {}", its_plan.stages.size()));
    }
    drafter = its_plan.has_drafter ? launch::name_of(drafted.drafter()) : "lookup";
    const auto one_user =
        std::ranges::find(rows, std::string_view("one_user_tokens_per_s"), &Row::key);
    rows.insert(one_user + 1, speculation_row(drafted, its_plan, slot, arguments, drafter));
  }
  print(rows, arguments, dies, drafter);
  return kExitSuccess;
}

Command describe() {
  const auto arguments = std::make_shared<Arguments>();
  std::vector<Option> options = {
      {"--rig", &arguments->rig, "The board to model (default: swap)", false, {"swap", "mapped"}},
      {"--standby",
       &arguments->standby,
       "Launch steps beforehand, with overlap (default: on)",
       false,
       {"on", "off"}},
      {"--sim-swap-us", &arguments->swap_us, "Microseconds of a swap (default 1200)"},
      {"--sim-visit-us", &arguments->visit_us, "The host's microseconds a visit (default 200)"},
      {"--prompt", &arguments->prompt_tokens, "Tokens of the long prompt (default 16384)"},
      {"--users", &arguments->users, "Users who stream at once (default: two a die)"},
      {"--accept", &arguments->accept,
       "Forecast speculation too, assuming that this share of guesses is right, as 0.75"},
      {"--json", &arguments->json, "Print JSON"},
  };
  add_model_options(options, arguments->model);
  return {"forecast", "Run the scheduler against modelled K80 dies, in virtual time", options,
          [arguments] { return run(*arguments); }};
}

const Registration kRegistration(describe);

}  // namespace
}  // namespace diemux::cli
