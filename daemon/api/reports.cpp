#include "daemon/api/reports.h"

#include <fmt/core.h>
#include <unistd.h>

#include <map>
#include <nlohmann/json.hpp>
#include <numeric>
#include <set>

#include "daemon/api/fields.h"
#include "daemon/launch/speculation_options.h"
#include "daemon/launch/split_options.h"

namespace diemux::api {
namespace {

using service::ModelState;
using service::ModelStatus;
using service::ServedModel;

Json estimate_report(const service::Estimate& estimate) {
  return {{"share_done", estimate.share_done},
          {"seconds_left", estimate.seconds_left ? Json(*estimate.seconds_left) : Json()}};
}

Json model_report(ServedModel& model, const ModelStatus& status) {
  const launch::ModelOptions& options = model.settings().options;
  Json report = {{"name", model.settings().name},
                 {"source", options.model},
                 {"state", name_of(status.state)},
                 {"context", status.plan.capacity.context},
                 {"running", status.counts.running},
                 {"waiting", status.counts.waiting},
                 {"kv_pages", status.counts.pages},
                 {"kv_pages_held", status.counts.pages_held},
                 {"prompt_tokens", model.usage.prompt_tokens},
                 {"cached_tokens", model.usage.cached_tokens},
                 {"prefill_rows", status.counts.prefill_rows},
                 {"generated_tokens", model.usage.generated_tokens},
                 {"drafted_tokens", status.counts.drafts.drafted},
                 {"accepted_draft_tokens", status.counts.drafts.accepted},
                 {"speculate", options.speculate},
                 {"ranks", status.plan.division.ranks}};
  if (!options.draft.empty()) report["draft"] = options.draft;
  if (options.draft_tokens) report["draft_tokens"] = *options.draft_tokens;
  if (!status.failure.empty()) report["error"] = status.failure;
  if (status.state == ModelState::kLoading || status.state == ModelState::kRecovering) {
    report["progress"] = {{"activity", status.progress.activity},
                          {"done_bytes", status.progress.done_bytes},
                          {"total_bytes", status.progress.total_bytes}};
    report["progress"].update(estimate_report(status.load_estimate));
  }
  if (const auto reading = model.reading().of_oldest(protocol::Clock::now())) {
    report["reading"] = estimate_report(*reading);
  }
  return report;
}

Json die_identity(const rig::RigDie& die) {
  return {{"index", die.index},
          {"card", die.card},
          {"address", die.address},
          {"name", die.name},
          {"memory_bytes", die.free_bytes}};
}

Json die_report(const rig::Rig& rig, const ServedModel& model, const ModelStatus& status,
                std::size_t stage) {
  const split::Placement& placement = status.plan.placements[stage];
  const auto& posted = rig.bulletin().dies;
  static const pipeline::DieCounters kLoading;
  const pipeline::DieCounters& counters =
      stage < status.dies.size() ? status.dies[stage] : kLoading;
  std::vector<std::uint32_t> layers(placement.layers.count);
  std::iota(layers.begin(), layers.end(), placement.layers.first);
  Json report = die_identity(rig.info().die(placement.die.id));
  report.update(
      {{"pid", posted.at(protocol::place_on(placement.die.id, status.plan.is_guest())).pid.load()},
       {"state", name_of(status.state)},
       {"model", model.settings().name},
       {"layers", layers},
       {"rank", stage % status.plan.division.ranks},
       {"allocated_bytes", counters.allocated_bytes},
       {"busy_seconds", counters.busy_seconds},
       {"temperature_c", counters.temperature_c ? Json(*counters.temperature_c) : Json()},
       {"slowed", counters.slowed},
       {"xid", counters.xid != 0 ? Json(counters.xid) : Json()},
       {"swaps", posted.at(placement.die.id).swaps.load()}});
  return report;
}

Json unusable_die_report(const rig::RigDie& die, const rig::Roster::Entry& entry) {
  Json report = die_identity(die);
  report["state"] = entry.state == rig::Roster::State::kDisabled ? "disabled" : "set_aside";
  if (!entry.cause.empty()) report["error"] = entry.cause;
  return report;
}

Json slot_report(const rig::SlotCounters& slot) {
  return {{"holder", slot.holder ? Json(*slot.holder) : Json()},
          {"swaps", slot.swaps},
          {"swap_seconds", slot.swap_seconds},
          {"longest_swap_seconds", slot.longest_swap_seconds}};
}

Json status_report(service::Fleet& fleet) {
  const rig::RigInfo& rig = fleet.rig().info();
  Json models = Json::array();
  std::map<std::uint32_t, Json> in_use;
  std::map<std::uint32_t, Json> guests;
  for (const auto& model : fleet.models()) {
    const ModelStatus status = model->status();
    models.push_back(model_report(*model, status));
    for (std::size_t stage = 0; stage < status.plan.placements.size(); ++stage) {
      (status.plan.is_guest() ? guests : in_use)[status.plan.placements[stage].die.id] =
          die_report(fleet.rig(), *model, status, stage);
    }
  }
  for (const auto& [die, guest] : guests) {
    if (!in_use.try_emplace(die, guest).second) in_use[die]["guest"] = guest;
  }
  Json cold_models = Json::array();
  for (const service::Lobby::Entry& entry : fleet.lobby().entries()) {
    for (Json& model : models) {
      if (model["name"] == entry.card.name) model["waiting_for_dies"] = entry.waiting;
    }
    if (!entry.is_out) continue;
    cold_models.push_back({{"name", entry.card.name},
                           {"source", entry.settings->options.model},
                           {"waiting_for_dies", entry.waiting}});
  }
  Json dies = Json::array();
  Json spare_dies = Json::array();
  Json unusable_dies = Json::array();
  const rig::Roster roster = fleet.roster();
  for (const rig::RigDie& die : rig.dies) {
    if (roster[die.index].state != rig::Roster::State::kUsable) {
      unusable_dies.push_back(unusable_die_report(die, roster[die.index]));
    } else if (in_use.contains(die.index)) {
      dies.push_back(in_use[die.index]);
    } else {
      spare_dies.push_back(die_identity(die));
    }
  }
  return {{"version", DIEMUX_VERSION},
          {"server_pid", getpid()},
          {"server_restarts", fleet.rig().restarts()},
          {"health", name_of(fleet.health())},
          {"rig", rig::name_of(rig.kind)},
          {"backend", rig::name_of(rig.backend)},
          {"overlap", rig.overlap},
          {"standby", rig.standby},
          {"slot", slot_report(fleet.rig().slot_counters())},
          {"models", models},
          {"cold_models", cold_models},
          {"dies", dies},
          {"spare_dies", spare_dies},
          {"unusable_dies", unusable_dies}};
}

// By a list, so that a field which is added later stays private.
void keep_public(Json& report) {
  static const std::set<std::string> kPublic = {"health",
                                                "rig",
                                                "backend",
                                                "slot",
                                                "holder",
                                                "swaps",
                                                "models",
                                                "cold_models",
                                                "name",
                                                "state",
                                                "running",
                                                "waiting",
                                                "waiting_for_dies",
                                                "generated_tokens",
                                                "progress",
                                                "reading",
                                                "share_done",
                                                "seconds_left",
                                                "dies",
                                                "spare_dies",
                                                "unusable_dies",
                                                "index",
                                                "card",
                                                "model",
                                                "layers",
                                                "busy_seconds",
                                                "temperature_c",
                                                "slowed"};
  if (!report.is_structured()) return;
  for (auto entry = report.begin(); entry != report.end();) {
    if (report.is_object() && !kPublic.contains(entry.key())) {
      entry = report.erase(entry);
    } else {
      keep_public(*entry++);
    }
  }
}

constexpr const char* kSourceRule =
    "must be a configured model's name, or a file in a model folder";

void read_speculation(const Fields& body, const service::Fleet& fleet,
                      launch::ModelOptions& options) {
  if (const auto mode = body.text("speculate")) launch::change_speculation(options, *mode);
  if (const auto draft = body.text("draft")) {
    if (draft->find('\0') != std::string::npos) body.reject("draft", kSourceRule);
    const config::Model* configured = fleet.configured(*draft);
    options.draft = configured != nullptr ? configured->options.model : *draft;
  }
  if (const auto tokens = body.integer("draft_tokens", 1, launch::kMaxDraftTokens)) {
    options.draft_tokens = *tokens;
  }
}

config::Model read_load_request(const Fields& body, const service::Fleet& fleet) {
  const std::string source = body.text("model").value_or("");
  if (source.empty() || source.find('\0') != std::string::npos) {
    body.reject("model", kSourceRule);
  }
  config::Model model{.name = config::default_model_name(source), .options = {.model = source}};
  if (const config::Model* configured = fleet.configured(source)) {
    model = *configured;
  } else if (const auto cold = fleet.lobby().find(source); cold && cold->is_out) {
    model = *cold->settings;
  }
  if (const auto name = body.text("name"); name && name != model.name) {
    model.name = *name;
    model.aliases.clear();
  }
  if (const std::string problem = config::model_name_problem(model.name); !problem.empty()) {
    body.reject("name", problem);
  }
  launch::ModelOptions& options = model.options;
  if (body.has("dies") || body.has("die_ids")) {
    options.dies = body.integer("dies", 1, protocol::kMaxDies);
    options.die_ids.clear();
  }
  for (const Json& id : body["die_ids"]) {
    options.die_ids.push_back(id.is_string() ? id.get<std::string>() : json::to_text(id));
  }
  if (const auto context = body.integer("ctx", 1, INT32_MAX)) options.context = *context;
  options.kv = body.text("kv").value_or(options.kv);
  read_speculation(body, fleet, options);
  if (body.has("split") || body.has("ranks")) {
    options.split = body.text("split").value_or("auto");
    options.ranks = body.integer("ranks", 1, launch::kMaxRanks);
  }
  try {
    launch::check_speculation(options);
    launch::check_split(options);
  } catch (const launch::SettingError& error) {
    body.reject(error.key, error.problem);
  }
  return model;
}

}  // namespace

http::Response get_health(const http::Request& /*request*/, service::Fleet& fleet) {
  const service::Health health = fleet.health();
  const bool serves = health == service::Health::kOk || health == service::Health::kDegraded;
  return json_response({{"status", name_of(health)}}, serves ? 200 : 503);
}

http::Response get_status(const http::Request& /*request*/, service::Fleet& fleet) {
  return json_response(status_report(fleet));
}

http::Response get_rig(const http::Request& /*request*/, service::Fleet& fleet) {
  Json report = status_report(fleet);
  keep_public(report);
  return json_response(report);
}

http::Response post_load(const http::Request& request, service::Fleet& fleet) {
  const config::Model model = read_load_request(parse_body(request.body), fleet);
  try {
    fleet.load(model);
  } catch (const service::Refusal& refusal) {
    throw Error(409, refusal.what(), "model");
  }
  return json_response({{"name", model.name}}, 202);
}

http::Response post_die(const http::Request& request, service::Fleet& fleet) {
  const Fields fields = parse_body(request.body);
  const std::optional<std::int64_t> index = fields.integer("index", 0, protocol::kMaxDies - 1);
  const std::optional<bool> enabled = fields.flag("enabled");
  const auto is_meant = [&index](const rig::RigDie& die) { return die.index == index; };
  if (std::ranges::none_of(fleet.rig().info().dies, is_meant)) {
    fields.reject("index", "must be that of one of the rig's dies");
  }
  if (!enabled) fields.reject("enabled", "must be true or false");
  fleet.set_enabled(static_cast<std::uint32_t>(*index), *enabled);
  return json_response({{"index", *index}, {"enabled", *enabled}});
}

http::Response post_unload(const http::Request& request, service::Fleet& fleet) {
  const std::string name = parse_body(request.body).text("model").value_or("");
  const std::optional<std::string> own_name = fleet.unload(name);
  if (!own_name) throw UnknownModel("there is no model " + excerpt(name));
  return json_response({{"name", *own_name}}, 202);
}

}  // namespace diemux::api
