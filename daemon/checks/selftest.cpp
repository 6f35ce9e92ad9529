#include "daemon/checks/selftest.h"

#include <fmt/format.h>

#include "daemon/checks/pattern.h"
#include "daemon/rig/group.h"
#include "daemon/worker/remote_die.h"
#include "kernels/selftest/selftest.h"

namespace diemux::checks {
namespace {

using kernels::Lease;
using kernels::selftest::Case;
using Cases = std::vector<const Case*>;

// A stuck bit escapes one random pattern in two.
constexpr std::uint32_t kPatterns = 16;

constexpr const char* kAdvice =
    "if other dies pass, leave this one out with --die-ids and check its cooling and power. If all "
    "fail alike, run `diemux doctor`, and send the file that `--report FILE` saves";

Cases chosen_cases(const std::string& part) {
  Cases chosen;
  std::vector<std::string> names;
  for (const Case& one : kernels::selftest::all_cases()) {
    if (one.name.find(part) != std::string::npos) chosen.push_back(&one);
    names.push_back(one.name);
  }
  if (!chosen.empty()) return chosen;
  throw launch::OptionError(fmt::format("--only matches none of: {}", fmt::join(names, " ")));
}

class Selftest {
 public:
  Selftest(const GateOptions& options, const Cases& cases, rig::Rig& rig, Transcript& transcript)
      : options_(options), cases_(cases), rig_(rig), transcript_(transcript) {}

  // Each die has a group to itself, so that its failure does not end the others' tests.
  void test(std::uint32_t die) {
    std::optional<rig::Group> group;
    const std::size_t earlier_failures = failures_.size();
    try {
      transcript_.step(
          fmt::format("creating a context on die {} ({})", die, rig_.info().die(die).address),
          kAdvice);
      group.emplace(rig_, std::span(&die, 1), kernels::selftest::kSharedBytes);
      group->open(0);
      const kernels::DieInfo info = (*group)[0].info();
      transcript_.note(info.name);
      (*group)[0].confirm_identity(info);
      for (const Case* judged : cases_) test_kernels((*group)[0], *judged, group->memory());
      test_memory((*group)[0]);
    } catch (const std::exception& error) {
      record(error);
    }
    if (failures_.size() > earlier_failures) failed_dies_.push_back(die);
    transcript_.step(fmt::format("retiring the worker of die {}", die), kAdvice);
  }

  void conclude(const std::vector<std::uint32_t>& dies, Outcome& outcome) const {
    const char* noun = (failures_.empty() ? dies : failed_dies_).size() == 1 ? "die" : "dies";
    if (!failures_.empty()) {
      return outcome.end(Outcome::Result::kFail,
                         fmt::format("{} {} failed, first {}", noun, fmt::join(failed_dies_, ", "),
                                     failures_.front()),
                         kAdvice);
    }
    outcome.end(Outcome::Result::kPass,
                fmt::format("{} {} passed {} of the {} kernel cases, and the memory test (rig {}, "
                            "backend {})",
                            noun, fmt::join(dies, ", "), cases_.size(),
                            kernels::selftest::all_cases().size(), rig::name_of(rig_.info().kind),
                            rig::name_of(rig_.info().backend)));
  }

 private:
  void test_kernels(rig::Member& die, const Case& judged, std::span<std::byte> shared) {
    transcript_.step(fmt::format("comparing {} on die {} with the CPU", judged.name, die.index()),
                     kAdvice);
    // The worker holds the real lease.
    const auto verdict =
        kernels::selftest::judge(Lease::permanent(), *worker::remote_die(die), judged, shared);
    if (!verdict.failure.empty()) return record(std::runtime_error(verdict.failure));
    transcript_.note(
        fmt::format("largest error {:.1e}, limit {:.0e}", verdict.worst_error, judged.tolerance));
  }

  void test_memory(rig::Member& die) {
    transcript_.step(fmt::format("testing the memory of die {}", die.index()), kAdvice);
    Pattern pattern = Pattern::sized_for(die, rig_.info(), options_);
    for (pattern.seed = 1; pattern.seed <= kPatterns; ++pattern.seed) {
      pattern.write(die);
      pattern.check(die);
    }
    transcript_.note(fmt::format("{} MiB held {} patterns", pattern.bytes >> 20, kPatterns));
  }

  void record(const std::exception& error) {
    transcript_.note(fmt::format("failed: {}", error.what()));
    failures_.push_back(transcript_.explain(error));
  }

  const GateOptions& options_;
  const Cases& cases_;
  rig::Rig& rig_;
  Transcript& transcript_;
  std::vector<std::string> failures_;
  std::vector<std::uint32_t> failed_dies_;
};

}  // namespace

int selftest(const SelftestOptions& options) {
  const Cases cases = chosen_cases(options.only);
  const auto check = [&](rig::Rig& rig, Transcript& transcript, Outcome& outcome) {
    std::vector<std::uint32_t> dies = find_dies(rig.info(), options.gate.dies);
    // Dies that are no GPUs of their own are all alike, and the older module allows only one.
    const bool one_will_do = !has_real_gpus(rig.info()) || !rig.info().die_limit_reason.empty();
    if (options.gate.dies.empty() && one_will_do) dies.resize(1);
    Selftest selftest(options.gate, cases, rig, transcript);
    for (const std::uint32_t die : dies) selftest.test(die);
    selftest.conclude(dies, outcome);
  };
  return run_gate(options.gate, {check});
}

}  // namespace diemux::checks
