#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "barswap/rig/rig.h"
#include "barswap/topology/board.h"

namespace diemux::barswap {
namespace {

using Json = nlohmann::ordered_json;

struct Status {
  Survey survey;
  std::uint64_t swaps = 0;
  std::optional<LayoutChoice> saved;
  std::optional<bool> overlap;
  std::optional<bool> standby;
  std::optional<ExchangeVerdict> exchange;
  std::optional<ExchangeVerdict> peer_writes;
};

const char* state_of(const SurveyedDie& die, const Survey& survey) {
  if (die.mapped) return "mapped";
  if (!die.swappable) return "unmapped";
  return survey.slot_holder == die.index ? "in" : "out";
}

const char* word_for(std::optional<bool> verdict) {
  return !verdict ? "untested" : *verdict ? "passed" : "failed";
}

std::string words_for(const std::optional<ExchangeVerdict>& verdict) {
  if (!verdict || !verdict->passed) return verdict ? "failed" : "untested";
  return fmt::format("passed, at {:.2f} GB/s after {:.0f} us",
                     1e-9 * static_cast<double>(verdict->bytes_per_s),
                     1e-3 * static_cast<double>(verdict->latency_ns));
}

std::string json_of(const Status& status) {
  const Survey& survey = status.survey;
  Json json = {{"layout", name_of(survey.layout)},
               {"saved_layout", status.saved ? Json(status.saved->layout) : Json()},
               {"holder", survey.slot_holder ? Json(*survey.slot_holder) : Json()},
               {"swaps", status.swaps},
               {"overlap", status.overlap ? Json(*status.overlap) : Json()},
               {"standby", status.standby ? Json(*status.standby) : Json()},
               {"exchange", status.exchange ? Json(status.exchange->passed) : Json()},
               {"peer_writes", status.peer_writes ? Json(status.peer_writes->passed) : Json()},
               {"dies", Json::array()}};
  for (const SurveyedDie& die : survey.dies) {
    json["dies"].push_back({{"index", die.index},
                            {"address", die.address},
                            {"card", die.card},
                            {"state", state_of(die, survey)},
                            {"driver", die.driver}});
  }
  return json.dump(2) + "\n";
}

std::string text_of(const Status& status) {
  const Survey& survey = status.survey;
  std::string text = fmt::format("layout: {}", name_of(survey.layout));
  if (status.saved) text += fmt::format(" (saved choice: {})", status.saved->layout);
  if (survey.layout == ModuleLayout::kSwap) {
    text += fmt::format("\nswaps: {}\noverlap: {}", status.swaps, word_for(status.overlap));
  }
  if (!survey.dies.empty()) {
    text += fmt::format("\nstandby: {}\nexchange: {}", word_for(status.standby),
                        words_for(status.exchange));
    if (survey.layout != ModuleLayout::kSwap)
      text += "\npeer writes: " + words_for(status.peer_writes);
  }
  text += survey.dies.empty() ? "\nno K80 was found\n"
                              : "\ndie  address       card  state     driver\n";
  for (const SurveyedDie& die : survey.dies) {
    text += fmt::format("{:<4} {:<13} {:<5} {:<9} {}\n", die.index, die.address, die.card,
                        state_of(die, survey), die.driver.empty() ? "none" : die.driver);
  }
  return text;
}

}  // namespace

std::string rig_status(bool as_json) {
  const RigState state;
  Status status{survey_machine(), read_module_status().swaps, state.layout_choice()};
  const std::string fingerprint = rig_fingerprint(status.survey);
  status.overlap = state.overlap_verdict(fingerprint);
  status.standby = state.standby_verdict(fingerprint);
  status.exchange = state.exchange_verdict(ExchangeWay::kHost, fingerprint);
  status.peer_writes = state.exchange_verdict(ExchangeWay::kPeer, fingerprint);
  return as_json ? json_of(status) : text_of(status);
}

}  // namespace diemux::barswap
