#include "daemon/pipeline/thermostat.h"

#include <spdlog/spdlog.h>

namespace diemux::pipeline {
namespace {

using protocol::Duration;
using protocol::Time;

constexpr std::uint32_t kHysteresisC = 3;
constexpr Duration kIdleInterval = std::chrono::seconds(5);
constexpr Duration kTimeToRead = std::chrono::milliseconds(200);

}  // namespace

void Thermostat::heed(std::uint32_t index) {
  const rig::RigInfo& rig = group_.rig().info();
  rig::Member& member = group_[index];
  Die& die = dies_[index];
  const std::uint32_t degrees = member.queue().temperature_c;
  member.heed_sensors();
  const bool slowed = degrees >= rig.temp_slow_c - (die.is_slowed ? kHysteresisC : 0);
  if (slowed == die.is_slowed) return;
  die.is_slowed = slowed;
  spdlog::warn("{}it is at {} degrees Celsius, and {}", member.label(), degrees,
               slowed ? "is slowed to half speed" : "runs at full speed again");
}

// A worker reads its sensors at the end of a visit, and an idle die gets none otherwise.
Time Thermostat::look_at_idle_dies(Time now) {
  bool has_sensors = false;
  for (std::uint32_t index = 0; index < group_.size(); ++index) {
    rig::Member& member = group_[index];
    if (member.queue().temperature_c == 0) continue;
    has_sensors = true;
    if (now < next_idle_look_ || member.queue().made != member.queue().sent) continue;
    member.post(worker::call::Check{});
    member.visit(0);
  }
  if (!has_sensors) return protocol::kNever;
  if (now < next_idle_look_) return next_idle_look_;
  next_idle_look_ = now + kIdleInterval;
  return now + kTimeToRead;
}

}  // namespace diemux::pipeline
