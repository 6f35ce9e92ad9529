#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "daemon/worker/calls.h"
#include "kernels/die/die.h"

namespace diemux::worker {

// The sending end of a CallQueue. A subclass says how the receiver is woken and waited for.
// Pointers must lie in `memory`, which the die already shares.
class Caller {
 public:
  virtual ~Caller() = default;

  // Adds a call without sending it, so that several can share a visit. Returns its number.
  std::uint32_t post(const Call& call, bool wants_reply = false);
  // Sends what is posted and waits until the worker has made the call.
  void call(const Call& call);
  // Sends a call that leaves the die with work to do.
  virtual void enqueue(const Call& call) = 0;
  // Sleeps until the worker has made call `number`, which wants a reply, or has failed.
  virtual void await(std::uint32_t number) = 0;

  // Each is the kernels::Die call of that name.
  kernels::DieInfo info();
  void wait() { call(call::Wait{}); }
  virtual void check() { call(call::Check{}); }
  std::vector<double> profile_step(const kernels::StepForm& form);
  kernels::Ceilings measure_ceilings();
  kernels::InboxHandle open_inbox();
  void link_peer(const kernels::InboxHandle& inbox);
  std::uint64_t count_pattern_errors(std::uint32_t seed);
  // Starts Die::load() without waiting for it, and returns the call's number.
  std::uint32_t post_load(const kernels::Program& program, std::byte* ring,
                          const kernels::RingLayout& layout);

  std::uint64_t offset_of(const void* place) const;
  CallQueue& queue() const { return queue_; }
  // Starts each error message.
  const std::string& label() const { return label_; }

 protected:
  Caller(CallQueue& queue, std::span<std::byte> memory, std::string label)
      : queue_(queue), memory_(memory), label_(std::move(label)) {}

  // Lets the worker see what is posted. Returns the number of the last call.
  std::uint32_t publish();
  [[noreturn]] void fail(const std::string& cause) const;

  // Publishes, and wakes the worker.
  virtual void send() = 0;

 private:
  CallQueue& queue_;
  std::span<std::byte> memory_;
  std::string label_;
  std::uint32_t posted_ = queue_.sent;  // An earlier server may have used the queue.
};

}  // namespace diemux::worker
