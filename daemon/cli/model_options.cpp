#include "daemon/cli/model_options.h"

#include "daemon/launch/speculation_options.h"
#include "daemon/launch/split_options.h"

namespace diemux::cli {

void add_rig_options(std::vector<Option>& options, launch::RigOptions& rig) {
  const std::vector<Option> added{
      {"--rig", &rig.rig, "How dies are reached", false, {"auto", "swap", "mapped", "sim"}},
      {"--backend", &rig.backend, "What a die is", false, {"auto", "cuda", "cpu"}},
      {"--overlap",
       &rig.overlap,
       "Let dies compute out of the slot (auto: on, but on `swap` only once swap-test has passed)",
       false,
       {"auto", "on", "off"}},
      {"--standby",
       &rig.standby,
       "Launch a reply's steps beforehand, so that it needs few swaps (auto: on once swap-test has "
       "passed)",
       false,
       {"auto", "on", "off"}},
      {"--peer-writes",
       &rig.peer_writes,
       "Let a card's two dies write to each other (auto: on once swap-test has passed it)",
       false,
       {"auto", "on", "off"}},
      {"--die-timeout", &rig.die_timeout_s,
       "Seconds that a die may be late before it counts as hung (default 30)"},
      {"--temp-slow", &rig.temp_slow_c, "Degrees Celsius at which a die is slowed (default 85)"},
      {"--temp-stop", &rig.temp_stop_c, "Degrees Celsius at which it is stopped (default 90)"},
      {"--gpu-clocks", &rig.gpu_clocks, "Set each die's clocks, as MEMORY,CORE in MHz"},
      {"--gpu-power-limit", &rig.gpu_power_limit_w, "Set each die's power limit, in watts"},
      {"--gpu-persistence", &rig.gpu_persistence, "Put each die in persistence mode"},
      {"--threads", &rig.threads, "Threads of each cpu die (default: one for each fast core)"},
      {"--trace", &rig.trace, "Write a Perfetto trace to this file"},
      {"--trace-ops", &rig.trace_ops, "Trace every operation too, which slows the steps"},
      {"--sim-swap-us", &rig.sim_swap_us, "Microseconds of a simulated swap (default 1200)"},
      {"--sim-vram-mib", &rig.sim_vram_mib, "Memory of a simulated die (default 11441, a K80's)"},
      {"--sim-fault", &rig.sim_faults,
       "Inject KIND:DIE[:STEP]: hand-off, hang, crash, heat, swap-fail, vram-lost, same-die, "
       "context-lost, no-overlap, no-standby, no-exchange, no-peer or out-of-slot"},
      {"--sim-timed", &rig.sim_timed, "Dies compute nothing, and take a modelled K80's time"},
  };
  options.insert(options.end(), added.begin(), added.end());
}

void add_model_options(std::vector<Option>& options, launch::ModelOptions& model,
                       bool model_required) {
  const std::vector<Option> added{
      {"--model", &model.model, "A GGUF file, hf:OWNER/REPO[:QUANT] or ollama:NAME[:TAG]",
       model_required},
      {"--dies", &model.dies,
       "How many dies to use (default: the fewest that fit; `serve` adds those that help)"},
      {"--die-ids", &model.die_ids, "Which dies to use, as 0,3 or as PCI addresses"},
      {"--split", &model.split,
       "Give each die layers of its own, or a share of each tensor (auto: whichever is faster)",
       false, launch::split_modes()},
      {"--ranks", &model.ranks, "Dies that share each layer: 1, 2, 4 or 8"},
      {"--ctx", &model.context, "The longest sequence, in tokens (default: what fits)"},
      {"--kv", &model.kv, "How keys and values are kept", false, {"f16", "f32", "q8_0"}},
      {"--speculate", &model.speculate, "What guesses the next tokens (auto: what the model has)",
       false, launch::speculation_modes()},
      {"--draft", &model.draft, "A small model that guesses them, or a file with an MTP head"},
      {"--draft-tokens", &model.draft_tokens,
       "Tokens guessed at a time, from 1 to 7 (default: as many as pay)"},
  };
  options.insert(options.end(), added.begin(), added.end());
}

}  // namespace diemux::cli
