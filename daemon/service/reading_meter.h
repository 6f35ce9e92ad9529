#pragma once

// Estimates how far each prompt has been read, from the count of a model's prompt rows. Pure.
//
// Prompts that are read together are taken to get equal shares. Rows count when they are sent to
// the first die, so those that were sent at a prompt's start are taken to be always under way.

#include <cstdint>
#include <map>
#include <optional>

#include "daemon/engine/job.h"
#include "daemon/protocol/clock.h"

namespace diemux::service {

struct Estimate {
  double share_done = 0;
  std::optional<double> seconds_left;
};

class ReadingMeter {
 public:
  void begin(engine::RequestId id, std::uint32_t rows, protocol::Time now);
  void end(engine::RequestId id) { readings_.erase(id); }
  // Call it soon after begin(), and before asking. `rows` is the model's total so far.
  void count(std::uint64_t rows, protocol::Time now);

  // Nothing if that prompt is not being read.
  std::optional<Estimate> of(engine::RequestId id, protocol::Time now) const;
  // Of the prompt that has been read for longest.
  std::optional<Estimate> of_oldest(protocol::Time now) const;

 private:
  struct Reading {
    double rows;
    protocol::Time start;
    double sent = 0;
    std::optional<double> under_way;
    std::optional<double> total_s;
  };

  std::map<engine::RequestId, Reading> readings_;
  std::uint64_t rows_ = 0;
};

}  // namespace diemux::service
