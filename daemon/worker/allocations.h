#pragma once

#include <cstdint>

namespace diemux::worker {

// How often this process has called operator new, which linking this function replaces. What the
// driver takes from malloc is not counted.
std::uint64_t allocation_count();

}  // namespace diemux::worker
