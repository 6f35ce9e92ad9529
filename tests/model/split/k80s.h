#pragma once

// Models of real shapes, and rigs to plan them for.

#include <gtest/gtest.h>
#include <unistd.h>

#include "kernels/cpu/cpu_die.h"
#include "model/split/plan.h"
#include "model/synth/synth.h"

namespace diemux::split {

inline constexpr std::uint64_t kMib = 1 << 20;
inline constexpr std::uint64_t kK80 = 11441 * kMib;

inline arch::Model sparse(const std::string& shape, const std::string& quant) {
  const std::string path = testing::TempDir() + "plan_test_" + std::to_string(getpid()) + ".gguf";
  synth::write_model({.shape = shape, .quant = quant, .sparse = true}, path);
  arch::Model model(path);
  unlink(path.c_str());
  return model;
}

inline arch::Model target() {
  return sparse("qwen35-35b-a3b", "Q3_K_M");
}

// Two dies to a card.
inline PlanRequest k80s(std::uint32_t dies) {
  PlanRequest request{.footprint = kernels::cpu::footprint, .reserve_bytes = 256 * kMib};
  for (std::uint32_t id = 0; id < dies; ++id) request.dies.push_back({id, id / 2, kK80});
  return request;
}

}  // namespace diemux::split
