#pragma once

#include <chrono>
#include <cstdint>

namespace diemux::protocol {

// The monotonic clock, which all processes share.
using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;
using Duration = std::chrono::nanoseconds;

inline constexpr Time kNever = Time::max();

// Times cross shared memory as plain numbers.
inline std::int64_t to_ns(Time time) {
  return time.time_since_epoch().count();
}
inline Time from_ns(std::int64_t ns) {
  return Time(Duration(ns));
}
inline double seconds(Duration duration) {
  return std::chrono::duration<double>(duration).count();
}
inline Duration from_seconds(double value) {
  return std::chrono::duration_cast<Duration>(std::chrono::duration<double>(value));
}

}  // namespace diemux::protocol
