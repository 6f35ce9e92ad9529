#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string_view>

#include "daemon/protocol/channel.h"
#include "daemon/worker/calls.h"
#include "kernels/die/die.h"

namespace diemux::worker {

using OpenDie =
    std::function<std::unique_ptr<kernels::Die>(const kernels::Lease&, const call::Open&)>;

// The receiving end of a CallQueue.
class Executor {
 public:
  Executor(CallQueue& queue, std::span<std::byte> memory, const protocol::Bell& replies,
           OpenDie open)
      : queue_(queue), memory_(memory), replies_(replies), open_(std::move(open)) {}

  // Makes the calls sent so far, and no later ones, so that a visit always ends. A failure is left
  // in the queue; only kernels::SlotViolation is thrown too. True if a call may have allocated.
  bool drain(const kernels::Lease& lease);

  // Runs before a failure is published, to gather what may explain it.
  std::function<void(const kernels::Lease&)> on_failure;

 private:
  void make(const kernels::Lease& lease, const Call& call);
  void fail(std::string_view cause);

  CallQueue& queue_;
  std::span<std::byte> memory_;
  const protocol::Bell& replies_;
  OpenDie open_;
  std::unique_ptr<kernels::Die> die_;
  std::vector<kernels::Tensor> tensors_;  // Of the loaded program.
};

}  // namespace diemux::worker
