#pragma once

// Random-weight models with real models' shapes, for tests and benchmarks.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace diemux::synth {

inline constexpr std::uint32_t kMaxLayers = 512;

struct Blueprint {
  std::string shape;                    // One of shape_names().
  std::string quant = "Q8_0";           // One of quant_names().
  std::optional<std::uint32_t> layers;  // Instead of the shape's own number.
  std::uint32_t seed = 0;
  bool pure = false;    // Q4_0 for the head too, where the stock mix has Q6_K.
  bool sparse = false;  // Every weight is zero, and takes no room on disk.
  bool mtp = false;     // With a block for multi-token prediction.
  std::function<void(std::uint64_t done_bytes, std::uint64_t total_bytes)> on_progress;
};

std::vector<std::string> shape_names();
std::vector<std::string> quant_names();

// The same blueprint gives the same bytes. Throws std::invalid_argument for a wrong one.
void write_model(const Blueprint& blueprint, const std::string& path);

}  // namespace diemux::synth
