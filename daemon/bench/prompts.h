#pragma once

// Times real prompts through the daemon's own scheduler, with speculation and without.

#include <cstdint>
#include <string>
#include <vector>

#include "daemon/bench/bench.h"
#include "daemon/engine/job.h"

namespace diemux::bench {

// Of one prompt's greedy or seeded reply. Rates are medians, from its first token to its last.
struct PromptRow {
  std::uint32_t prompt_tokens = 0;
  std::uint32_t reply_tokens = 0;
  double tokens_per_s = 0;
  double plain_tokens_per_s = 0;
  // Over all runs with speculation.
  std::uint64_t tokens = 0;  // Without each reply's first, which the prompt gives.
  std::uint64_t steps = 0;
  engine::DraftCounts drafts;
};

struct PromptResults {
  std::string model;
  rig::RigInfo rig;
  std::string device;
  std::uint32_t dies = 0;
  std::string drafters;
  std::vector<PromptRow> rows;
};

// `file` is the content of options.prompts. Throws std::runtime_error if speculation changes a
// reply.
PromptResults run_prompts(launch::Session& session, const Options& options,
                          const std::string& file);

std::string as_json(const PromptResults& results);
std::string as_text(const PromptResults& results);

}  // namespace diemux::bench
