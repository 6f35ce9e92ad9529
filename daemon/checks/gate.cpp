#include "daemon/checks/gate.h"

#include <fmt/core.h>

#include <new>

#include "daemon/launch/launch.h"
#include "daemon/protocol/shared_memory.h"

namespace diemux::checks {
namespace {

using Result = Outcome::Result;

constexpr int kExitUsage = 2;

// A simulation that nobody asked for must not pass for the hardware.
bool lacks_rig(const launch::RigOptions& options, const barswap::Survey& survey) {
  const bool simulated = options.rig == "sim" || !options.sim_faults.empty() ||
                         (options.backend == "cpu" && options.rig != "swap");
  return !simulated && survey.dies.empty() && survey.other_gpus.empty() && !survey.nvidia_nodes;
}

void check_as_server(const Gate& gate, rig::Rig& rig, Transcript& transcript, Outcome& outcome) {
  const rig::RigInfo& info = rig.info();
  transcript.line(
      fmt::format("rig {}, backend {}", rig::name_of(info.kind), rig::name_of(info.backend)));
  outcome.real_gpus = has_real_gpus(info);
  outcome.swapped_gpus = info.kind == barswap::RigKind::kSwap && has_real_gpus(info);
  try {
    gate.check(rig, transcript, outcome);
  } catch (const launch::OptionError&) {
    throw;
  } catch (const std::exception& error) {
    outcome.end(Result::kFail, transcript.explain(error), transcript.advice());
  }
}

// False for wrong usage, which the server has explained.
bool run_on_rig(const GateOptions& options, const Gate& gate, const barswap::Survey& survey,
                Transcript& transcript, Outcome& outcome) {
  try {
    const int code = launch::run_server(options.rig, {}, [&](launch::Session& session) {
      check_as_server(gate, session.rig(), transcript, outcome);
      return 0;
    });
    if (code == kExitUsage) return false;
    if (code != 0 && outcome.result != Result::kFail) {
      outcome.end(Result::kFail, "a process did not end cleanly; the log above says which",
                  kAskDoctor);
    }
    if (gate.conclude) gate.conclude(survey, transcript, outcome);
  } catch (const launch::OptionError&) {
    throw;
  } catch (const std::exception& error) {
    outcome.end(Result::kFail, error.what(), kAskDoctor);
  }
  return true;
}

}  // namespace

int run_gate(const GateOptions& options, const Gate& gate) {
  if (options.pattern_mib == 0U) throw launch::OptionError("--pattern-mib is at least 1");
  const BugReport report(options.report);
  Transcript transcript(options.json ? stderr : stdout, report);
  const protocol::Mapping shared(
      protocol::make_shared_memory("diemux-outcome", sizeof(Outcome)).get(),
      protocol::Mapping::Access::kWrite);
  Outcome& outcome = *new (shared.bytes().data()) Outcome;

  const barswap::Survey survey = barswap::survey_machine();
  if (lacks_rig(options.rig, survey)) {
    outcome.end(
        Result::kSkip, "this machine has no NVIDIA GPU, so nothing was tested",
        "run `diemux doctor` if it should have one, or try the simulation with `--rig sim`");
  } else if (!run_on_rig(options, gate, survey, transcript, outcome)) {
    return kExitUsage;
  }
  transcript.line(outcome.as_text());
  if (options.json) fmt::print("{}\n", outcome.as_json());
  report.append_kernel_log();
  const bool excused = outcome.result == Result::kSkip && !options.require;
  return outcome.result == Result::kPass || excused ? 0 : 1;
}

std::vector<std::uint32_t> find_dies(const rig::RigInfo& rig,
                                     const std::vector<std::string>& names) {
  std::vector<std::uint32_t> indices;
  for (const rig::RigDie& die : names.empty() ? rig.dies : launch::named_dies(rig, names)) {
    if (!names.empty() || !rig.unusable.contains(die.index)) indices.push_back(die.index);
  }
  if (indices.empty()) throw launch::OptionError("every die is disabled; name those to test");
  return indices;
}

bool has_real_gpus(const rig::RigInfo& rig) {
  return rig.backend == rig::Backend::kCuda && rig.kind != barswap::RigKind::kSim;
}

}  // namespace diemux::checks
