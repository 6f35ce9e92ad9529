#include "daemon/worker/caller.h"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>

namespace diemux::worker {

std::uint32_t Caller::post(const Call& call, bool wants_reply) {
  const std::uint32_t number = posted_ + 1;
  // Two calls in each lap of the queue are replied to, so a full queue has one to wait for.
  constexpr std::uint32_t kHalf = CallQueue::kLength / 2;
  if (number - queue_.made.load(std::memory_order_acquire) > CallQueue::kLength) {
    send();
    await(posted_ / kHalf * kHalf - kHalf);
  }
  CallQueue::Entry& entry = queue_.entry(number);
  entry.call = call;
  entry.wants_reply = wants_reply || number % kHalf == 0;
  entry.started_ns.store(0, std::memory_order_relaxed);
  return posted_ = number;
}

std::uint32_t Caller::publish() {
  queue_.sent.store(posted_, std::memory_order_release);
  return posted_;
}

void Caller::call(const Call& call) {
  const std::uint32_t number = post(call, true);
  send();
  await(number);
}

std::uint64_t Caller::offset_of(const void* place) const {
  const std::uint64_t offset =
      reinterpret_cast<std::uintptr_t>(place) - reinterpret_cast<std::uintptr_t>(memory_.data());
  if (offset >= memory_.size()) throw std::invalid_argument("memory that the die does not share");
  return offset;
}

void Caller::fail(const std::string& cause) const {
  throw kernels::DieError(label_ + cause);
}

kernels::DieInfo Caller::info() {
  call(call::Info{});
  return from_reply(queue_.payload_as<InfoReply>());
}

std::uint32_t Caller::post_load(const kernels::Program& program, std::byte* ring,
                                const kernels::RingLayout& layout) {
  const std::vector<std::byte> bytes = kernels::serialize(program);
  if (sizeof layout + bytes.size() > kPayloadBytes) {
    fail(fmt::format("its {} operations take more than {} KiB to describe; use more dies",
                     program.operations.size(), kPayloadBytes >> 10));
  }
  queue_.payload_as<kernels::RingLayout>() = layout;
  std::copy(bytes.begin(), bytes.end(), queue_.payload.begin() + sizeof layout);
  const std::uint32_t number = post(call::Load{offset_of(ring), bytes.size()}, true);
  send();
  return number;
}

std::vector<double> Caller::profile_step(const kernels::StepForm& form) {
  call(call::Profile{{form}});
  const auto& reply = queue_.payload_as<ProfileReply>();
  return {reply.seconds.begin(),
          reply.seconds.begin() + std::min(reply.count, reply.seconds.size())};
}

kernels::Ceilings Caller::measure_ceilings() {
  call(call::MeasureCeilings{});
  return queue_.payload_as<kernels::Ceilings>();
}

kernels::InboxHandle Caller::open_inbox() {
  call(call::OpenInbox{});
  return queue_.payload_as<kernels::InboxHandle>();
}

void Caller::link_peer(const kernels::InboxHandle& inbox) {
  queue_.payload_as<kernels::InboxHandle>() = inbox;
  call(call::LinkPeer{});
}

std::uint64_t Caller::count_pattern_errors(std::uint32_t seed) {
  call(call::CountPatternErrors{seed});
  return queue_.payload_as<std::uint64_t>();
}

}  // namespace diemux::worker
