#pragma once

#include <cstdint>
#include <string>

#include "kernels/ops/ranks.h"
#include "tests/kepler/timing/parameters.h"

namespace diemux::kepler {

struct SpeedOptions {
  std::string model;
  std::uint32_t rows = 1;     // Generated, each for another user. 0 leaves decode out.
  std::uint32_t drafts = 0;   // Guesses after the first row, which an MTP head renews.
  std::uint32_t chunk = 512;  // 0 leaves prefill out.
  std::uint32_t depth = 0;
  std::uint32_t routes = UINT32_MAX;  // How many different choices of experts the rows make.
  kernels::Division division;         // The last rank is timed. Each card's two share its link.
  std::string kv = "f16";
  std::string profiled_kernel;
  bool json = false;
  Parameters parameters;
};

// Prints what a whole model would do on one modelled die with room for it.
void report_speed(const SpeedOptions& options);

}  // namespace diemux::kepler
