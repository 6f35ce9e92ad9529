#pragma once

// Keeps work on one client's behalf from taking what the threads that all clients share need.

namespace diemux::api {

inline constexpr const char* kOutOfMemory = "the daemon has no memory left for this request";

// As the scheduler's niceness.
enum class Urgency { kSoon = 5, kWhenIdle = 15 };

// Lowers the calling thread's priority, for good.
void yield_to_shared_threads(Urgency urgency);

// Sets address space aside, unless that has been done. When an allocation fails, it is given up:
// work under a work::Budget then fails with room to unwind in, and any other goes on.
void keep_memory_in_reserve();

}  // namespace diemux::api
