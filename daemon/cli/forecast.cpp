#include "daemon/forecast/forecast.h"

#include <fmt/core.h>

#include <iostream>
#include <memory>

#include "daemon/cli/command.h"
#include "daemon/cli/model_options.h"
#include "daemon/cli/open_model.h"
#include "daemon/launch/session.h"
#include "kernels/ops/k80_times.h"

namespace diemux::cli {
namespace {

constexpr std::uint32_t kMaxUsers = 256;

struct Arguments {
  launch::ModelOptions model;
  std::string rig = "swap";
  std::uint32_t swap_us = launch::kModelledSwapUs;
  std::uint32_t visit_us = 200;
  std::uint32_t prompt_tokens = 16384;
  std::optional<std::uint32_t> users;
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
  return split::make_plan(model, request);
}

struct Row {
  const char* key;
  std::string label;
  double with_overlap;
  double without;
};

void print(const std::vector<Row>& rows, const Arguments& arguments, std::size_t dies) {
  const double speedup = rows[0].without / rows[0].with_overlap;
  const double share = speedup / static_cast<double>(dies);
  if (arguments.json) {
    std::cout << fmt::format(R"({{"modelled": true, "dies": {}, "prompt_share": {})", dies, share);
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
}

int run(const Arguments& arguments) {
  if (arguments.users == 0U || arguments.users > kMaxUsers) {
    throw UsageError(fmt::format("--users must be from 1 to {}", kMaxUsers));
  }
  if (arguments.prompt_tokens < forecast::kUserPromptTokens + forecast::kUserReplyTokens) {
    throw UsageError("--prompt must be long: 512 tokens at least");
  }
  const arch::Model model(open_model_files(arguments.model).model);
  const split::Plan plan = plan_on_k80s(model, arguments);
  const auto dies = static_cast<std::uint32_t>(plan.stages.size());
  const forecast::Workload workload{arguments.prompt_tokens, arguments.users.value_or(2 * dies)};
  forecast::ModelledSlot slot{
      .swap = std::chrono::microseconds(arguments.rig == "swap" ? arguments.swap_us : 0),
      .visit = std::chrono::microseconds(arguments.visit_us)};
  const forecast::Figures on = forecast::forecast(model, plan, slot, workload);
  slot.overlap = false;
  const forecast::Figures off = forecast::forecast(model, plan, slot, workload);

  const auto row = [&](const char* key, std::string label, double forecast::Figures::*figure) {
    return Row{key, std::move(label), on.*figure, off.*figure};
  };
  using forecast::Figures;
  print({row("prompt_s", fmt::format("A prompt of {} tokens, seconds", workload.prompt_tokens),
             &Figures::prompt_s),
         row("shared_prompt_s", "  while one user streams, seconds", &Figures::shared_prompt_s),
         row("longest_token_gap_s", "  that user's longest wait for a token, seconds",
             &Figures::longest_token_gap_s),
         row("one_user_tokens_per_s", "One user, tokens/s", &Figures::one_user_tokens_per_s),
         row("users_tokens_per_s", fmt::format("{} users, tokens/s in all", workload.users),
             &Figures::users_tokens_per_s),
         row("users_busy_share", "  share of the time that a die is busy",
             &Figures::users_busy_share)},
        arguments, dies);
  return kExitSuccess;
}

Command describe() {
  const auto arguments = std::make_shared<Arguments>();
  std::vector<Option> options = {
      {"--rig", &arguments->rig, "The board to model (default: swap)", false, {"swap", "mapped"}},
      {"--sim-swap-us", &arguments->swap_us, "Microseconds of a swap (default 1200)"},
      {"--sim-visit-us", &arguments->visit_us, "The host's microseconds a visit (default 200)"},
      {"--prompt", &arguments->prompt_tokens, "Tokens of the long prompt (default 16384)"},
      {"--users", &arguments->users, "Users who stream at once (default: two a die)"},
      {"--json", &arguments->json, "Print JSON"},
  };
  add_model_options(options, arguments->model);
  return {"forecast", "Run the scheduler against modelled K80 dies, in virtual time", options,
          [arguments] { return run(*arguments); }};
}

const Registration kRegistration(describe);

}  // namespace
}  // namespace diemux::cli
