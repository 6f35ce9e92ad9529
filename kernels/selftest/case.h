#pragma once

// Small programs with random weights that between them reach every kernel, on awkward shapes.

#include <string>
#include <vector>

#include "kernels/ops/program.h"
#include "kernels/ops/step.h"

namespace diemux::kernels::selftest {

inline constexpr std::uint32_t kSequences = kMaxSpans;

// The next rows of one sequence.
struct Advance {
  std::uint32_t sequence;
  std::uint32_t rows;
  std::uint32_t unsettled = 0;  // As in Span.
  std::uint32_t wrong = 0;      // Of the last rows. The sequence goes on from before them.
};

// Sequence `to` takes over the pages and the state of sequence `from`, and goes on from there.
struct Fork {
  std::uint32_t from;
  std::uint32_t to;
};

struct ScriptStep {
  RowKind kind;
  std::vector<Advance> advances;
  std::vector<Fork> forks;
  std::uint32_t draft_passes = 0;
};
using Script = std::vector<ScriptStep>;

// How one sequence draws its tokens.
struct Draw {
  Sampling sampling;
  std::vector<Adjustment> adjustments;
  std::vector<std::uint32_t> mask;
};

// A tensor's values are random, with this mean and deviation, unless they are given.
struct Fill {
  float mean = 0;
  float deviation = 1;
  std::vector<float> values;
};

struct Stage {
  Program program;
  std::vector<Fill> fills;  // One for each tensor.
};

struct Case {
  std::string name;
  std::vector<Stage> stages;
  Script script;
  // The same rows in other chunks and batches, which must give the same bits.
  Script regrouped;
  std::vector<Draw> draws;  // One for each sequence, or none for greedy choice.
  // The most that a logit may differ from the CPU's, as a share of its row's largest.
  float tolerance = 2e-5F;
  bool keeps_logits = true;  // Of every row.
};

const std::vector<Case>& all_cases();

}  // namespace diemux::kernels::selftest
