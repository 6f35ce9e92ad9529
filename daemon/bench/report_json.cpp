#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "daemon/bench/bench.h"

namespace diemux::bench {
namespace {

using Json = nlohmann::ordered_json;
using kernels::RowKind;

// The rates at which `work` was done, and their shares of the ceilings of one die.
void add_rates(Json& json, const kernels::Work& work, double seconds, const Results& results) {
  json["weight_bytes_per_s"] = work.weight_bytes / seconds;
  json["bytes_per_s"] = work.bytes() / seconds;
  json["flops_per_s"] = work.flops / seconds;
  if (!results.ceilings) return;
  json["share_of_copy"] = work.bytes() / seconds / results.ceilings->copy_bytes_per_s;
  json["share_of_fma"] = work.flops / seconds / results.ceilings->fma_flops_per_s;
}

Json describe(const Row& row, const Results& results) {
  const auto [slowest, fastest] =
      std::minmax_element(row.tokens_per_s.begin(), row.tokens_per_s.end());
  const double rate = median(row.tokens_per_s);
  Json json{{"kind", row.point.kind == RowKind::kPrefill ? "prefill" : "decode"},
            {"dies", row.dies},
            {"setting", row.setting},
            {"depth", row.point.depth},
            {"users", row.point.users},
            {"tokens", row.point.tokens},
            {"tokens_per_s", rate},
            {"lowest", *slowest},
            {"highest", *fastest},
            {"runs", row.tokens_per_s},
            {"logits_hash", fmt::format("{:016x}", row.logits_hash)}};
  add_rates(json, row.work_per_token, 1 / rate, results);

  const Costs& costs = row.costs;
  const auto steps = static_cast<double>(costs.steps);
  json["busy_share"] = costs.busy_seconds / costs.seconds;
  json["per_step"] = {{"swaps_per_die", costs.die_swaps / steps},
                      {"launches_per_die", costs.die_launches / steps},
                      {"link_bytes_per_die", costs.die_link_bytes / steps},
                      {"allocations", costs.allocations / steps},
                      {"page_faults", costs.page_faults / steps}};
  json["stages"] = Json::array();
  for (const StageProfile& stage : row.stages) {
    Json entry{{"name", stage.label}, {"operations", stage.operations}, {"seconds", stage.seconds}};
    add_rates(entry, stage.work, stage.seconds, results);
    json["stages"].push_back(entry);
  }
  return json;
}

Json describe(const Load& load) {
  Json dies = Json::array();
  for (const DieMemory& die : load.dies) {
    dies.push_back({{"index", die.die},
                    {"planned_bytes", die.planned_bytes},
                    {"allocated_bytes", die.allocated_bytes}});
  }
  return {{"setting", load.setting},
          {"dies", dies},
          {"weight_bytes", load.weight_bytes},
          {"seconds", load.seconds},
          {"cpu_seconds", load.cpu_seconds},
          {"cpu_seconds_per_gb", load.cpu_seconds * 1e9 / load.weight_bytes},
          {"peak_host_bytes", load.peak_host_bytes}};
}

Json first_rate(const Results& results, RowKind kind) {
  for (const Row& row : results.rows) {
    if (row.point.kind == kind) return median(row.tokens_per_s);
  }
  return nullptr;
}

}  // namespace

std::string as_json(const Results& results) {
  Json json{{"decode_tokens_per_s", first_rate(results, RowKind::kDecode)},
            {"prefill_tokens_per_s", first_rate(results, RowKind::kPrefill)},
            {"model", results.model},
            {"architecture", results.facts.architecture},
            {"width", results.facts.width},
            {"rig", rig::name_of(results.rig.kind)},
            {"backend", rig::name_of(results.rig.backend)},
            {"device", results.device},
            {"overlap", results.rig.overlap},
            {"standby", results.rig.standby},
            {"ceilings", nullptr},
            {"loads", Json::array()},
            {"results", Json::array()}};
  if (results.ceilings) {
    json["ceilings"] = {{"copy_bytes_per_s", results.ceilings->copy_bytes_per_s},
                        {"fma_flops_per_s", results.ceilings->fma_flops_per_s}};
  }
  for (const Load& load : results.loads) json["loads"].push_back(describe(load));
  for (const Row& row : results.rows) json["results"].push_back(describe(row, results));
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace diemux::bench
