#include "model/split/plan.h"

#include <fmt/core.h>

#include <memory>
#include <nlohmann/json.hpp>
#include <numeric>

#include "daemon/cli/model_options.h"
#include "daemon/cli/open_model.h"
#include "daemon/cli/plan_alternatives.h"
#include "daemon/cli/serve_warnings.h"
#include "daemon/launch/choose_rig.h"
#include "daemon/launch/drafting.h"
#include "daemon/launch/session.h"

namespace diemux::cli {
namespace {

using Json = nlohmann::ordered_json;

struct Arguments {
  launch::RigOptions rig;
  launch::ModelOptions model;
  std::optional<std::uint32_t> parallel;
  bool json = false;
};

struct Report {
  const Arguments& arguments;
  const rig::RigInfo& rig;
  const arch::Facts& facts;
  const split::Plan& plan;
  std::string drafters;
  std::vector<Alternative> alternatives;

  std::string kv_name() const {
    return plan.capacity.kv_type == kernels::KvType::kF32 ? "f32" : arguments.model.kv;
  }
  std::uint32_t kv_tokens() const { return plan.capacity.kv_pages * kernels::kPageTokens; }
};

Json die_json(const split::Placement& stage, const rig::RigDie& die) {
  std::vector<std::uint32_t> layers(stage.layers.count);
  std::iota(layers.begin(), layers.end(), stage.layers.first);
  return {{"index", die.index},
          {"address", die.address},
          {"card", die.card},
          {"layers", layers},
          {"weight_bytes", stage.footprint.weight_bytes},
          {"kv_bytes", stage.footprint.kv_bytes},
          {"state_bytes", stage.footprint.state_bytes},
          {"scratch_bytes", stage.footprint.scratch_bytes},
          {"total_bytes", stage.footprint.total()},
          {"memory_bytes", die.free_bytes},
          {"weight_bytes_per_token", stage.weight_bytes_per_token}};
}

void print_json(const Report& report) {
  Json dies = Json::array();
  for (const split::Placement& stage : report.plan.placements) {
    const std::size_t rank = dies.size() % report.plan.division.ranks;
    dies.emplace_back(die_json(stage, report.rig.die(stage.die.id)))["rank"] = rank;
  }
  const Json json{{"architecture", report.facts.architecture},
                  {"parameters", report.facts.parameters},
                  {"weight_bytes", report.facts.weight_bytes},
                  {"trained_context", report.facts.trained_context},
                  {"rig", rig::name_of(report.rig.kind)},
                  {"backend", rig::name_of(report.rig.backend)},
                  {"context", report.plan.capacity.context},
                  {"kv", report.kv_name()},
                  {"kv_tokens", report.kv_tokens()},
                  {"parallel", report.plan.sequences},
                  {"snapshots", report.plan.snapshots},
                  {"speculation", report.drafters},
                  {"ranks", report.plan.division.ranks},
                  {"peer_writes", report.plan.division.has_peers},
                  {"dies", dies},
                  {"alternatives", alternatives_json(report.alternatives)}};
  fmt::print("{}\n", json.dump(2));
}

double mebibytes(std::uint64_t bytes) {
  return static_cast<double>(bytes) / (1 << 20);
}

void print_text(const Report& report) {
  const arch::Facts& facts = report.facts;
  const split::Plan& plan = report.plan;
  fmt::print("model    {}, {} layers, {:.3g} B parameters, {:.1f} MiB\n", facts.architecture,
             facts.layers, static_cast<double>(facts.parameters) / 1e9,
             mebibytes(facts.weight_bytes));
  fmt::print("rig      {}, with {} dies\n", rig::name_of(report.rig.kind),
             rig::name_of(report.rig.backend));
  fmt::print("context  {} tokens (trained for {})\n", plan.capacity.context, facts.trained_context);
  fmt::print("split    {}\n", launch::describe_split(plan));
  fmt::print("guesses  {}\n", report.drafters);
  fmt::print("pools    {} tokens of {} KV, for {} requests at once{}\n\n", report.kv_tokens(),
             report.kv_name(), plan.sequences,
             facts.has_states() ? fmt::format("; {} state snapshots", plan.snapshots) : "");

  fmt::print("die  card  layers    weights       KV    state  scratch    total   of MiB\n");
  for (const split::Placement& stage : plan.placements) {
    const kernels::Footprint& bytes = stage.footprint;
    const std::uint32_t last = stage.layers.first + stage.layers.count - 1;
    fmt::print("{:3}  {:4}  {:8}{:9.1f}{:9.1f}{:9.1f}{:9.1f}{:9.1f}{:9.0f}\n", stage.die.id,
               stage.die.card, fmt::format("{}-{}", stage.layers.first, last),
               mebibytes(bytes.weight_bytes), mebibytes(bytes.kv_bytes),
               mebibytes(bytes.state_bytes), mebibytes(bytes.scratch_bytes),
               mebibytes(bytes.total()), mebibytes(stage.die.free_bytes));
  }
  print_alternatives(report.alternatives, report.rig);
}

int run(const Arguments& arguments) {
  if (arguments.parallel == 0U) throw UsageError("--parallel is at least 1");
  rig::RigInfo rig;
  split::PlanRequest request;
  try {
    rig = launch::choose_rig(arguments.rig);
    request = launch::plan_request(rig, arguments.model);
  } catch (const launch::OptionError& error) {
    throw UsageError(error.what());
  }
  request.sequences =
      arguments.parallel.value_or(split::default_sequences(request.die_count.value_or(1)));
  request.snapshots = split::kDefaultSnapshots;
  request.takes_spare_dies = launch::gains_from_dies(rig);

  const ModelFiles files = open_model_files(arguments.model);
  const arch::Model model =
      launch::with_drafter(arch::Model(files.model), arguments.model, files.head, files.draft);
  warn_of_what_serve_refuses(model);
  const split::Plan plan = split::choose_plan(model, request);
  (arguments.json ? print_json : print_text)(
      {arguments, rig, model.facts(), plan, launch::drafter_names(model, plan, arguments.model),
       launch::gains_from_dies(rig) ? alternatives_to(plan, model, request)
                                    : std::vector<Alternative>()});
  return kExitSuccess;
}

Command describe() {
  const auto arguments = std::make_shared<Arguments>();
  std::vector<Option> options{
      {"--parallel", &arguments->parallel, "Requests that run at once, as for serve"},
      {"--json", &arguments->json, "Print JSON"},
  };
  add_model_options(options, arguments->model);
  add_rig_options(options, arguments->rig);
  return {"plan", "Show how serve would split a model over the dies, without loading it", options,
          [arguments] { return run(*arguments); }};
}

const Registration kRegistration(describe);

}  // namespace
}  // namespace diemux::cli
