#include "daemon/sim/fault.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <stdexcept>
#include <string>

#include "daemon/protocol/records.h"

namespace diemux::sim {
namespace {

struct Named {
  std::string_view name;
  FaultKind kind;
  bool takes_step;
};

constexpr std::array<Named, 13> kKinds{{
    {"hand-off", FaultKind::kHandOff, true},
    {"hang", FaultKind::kHang, true},
    {"crash", FaultKind::kCrash, true},
    {"heat", FaultKind::kHeat, true},
    {"swap-fail", FaultKind::kSwapFail, true},
    {"vram-lost", FaultKind::kVramLost, false},
    {"same-die", FaultKind::kSameDie, false},
    {"context-lost", FaultKind::kContextLost, false},
    {"no-overlap", FaultKind::kNoOverlap, false},
    {"no-standby", FaultKind::kNoStandby, false},
    {"no-exchange", FaultKind::kNoExchange, false},
    {"no-peer", FaultKind::kNoPeer, false},
    {"out-of-slot", FaultKind::kOutOfSlot, false},
}};

// Takes ":NUMBER" off the front of `rest`.
bool take_number(std::string_view& rest, std::uint32_t& value) {
  if (!rest.starts_with(':')) return false;
  const auto [end, error] = std::from_chars(rest.begin() + 1, rest.end(), value);
  rest.remove_prefix(end - rest.begin());
  return error == std::errc();
}

}  // namespace

Fault parse_fault(std::string_view text) {
  const std::string_view name = text.substr(0, text.find(':'));
  const auto* named = std::find_if(kKinds.begin(), kKinds.end(),
                                   [name](const Named& kind) { return kind.name == name; });
  if (named == kKinds.end()) {
    std::string names;
    for (const Named& kind : kKinds) names += fmt::format(" {}", kind.name);
    throw std::invalid_argument(fmt::format("'{}' is not one of:{}", name, names));
  }
  Fault fault{.kind = named->kind};
  std::string_view rest = text.substr(name.size());
  bool valid = take_number(rest, fault.die) && fault.die < protocol::kMaxDies;
  if (valid && named->takes_step && !rest.empty()) valid = take_number(rest, fault.step);
  if (!valid || !rest.empty() || fault.step == 0) {
    throw std::invalid_argument(fmt::format("write {}:DIE{}, with DIE from 0 to {}", name,
                                            named->takes_step ? "[:STEP] (from 1)" : "",
                                            protocol::kMaxDies - 1));
  }
  return fault;
}

}  // namespace diemux::sim
