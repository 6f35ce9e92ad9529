#pragma once

// What the host offers. `root` is where /proc and /sys lie.

#include <cstdint>
#include <string>
#include <vector>

namespace diemux::kernels::cpu {

std::vector<int> allowed_cores();

// The `count` cores of highest capacity, and any others as fast as the slowest of those.
std::vector<int> fastest_cores(const std::vector<int>& cores, std::size_t count,
                               const std::string& root = "");

std::uint64_t available_bytes(const std::string& root);

}  // namespace diemux::kernels::cpu
