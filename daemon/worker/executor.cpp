#include "daemon/worker/executor.h"

#include <algorithm>
#include <stdexcept>

#include "daemon/protocol/text.h"
#include "daemon/worker/allocations.h"
#include "kernels/ops/ring.h"

namespace diemux::worker {
namespace {

void require(bool holds, const char* what) {
  if (!holds) throw std::invalid_argument(std::string("bad call: ") + what);
}

template <typename... T>
bool is_one_of(const Call& call) {
  return (std::holds_alternative<T>(call) || ...);
}

struct CallMaker {
  kernels::Die& die;
  const kernels::Lease& lease;
  CallQueue& queue;
  std::span<std::byte> memory;
  std::vector<kernels::Tensor>& tensors;

  std::byte* shared(std::uint64_t offset, std::uint64_t bytes) const {
    require(offset <= memory.size() && bytes <= memory.size() - offset, "outside shared memory");
    return memory.data() + offset;
  }

  void operator()(const call::Open&) const { die.share(lease, memory); }

  void operator()(const call::Info&) const {
    queue.payload_as<InfoReply>() = to_reply(die.info(lease));
  }

  void operator()(const call::Load& load) const {
    const auto layout = queue.payload_as<kernels::RingLayout>();
    const auto rest = std::span(queue.payload).subspan(sizeof layout);
    require(load.program_bytes <= rest.size(), "a program longer than the payload");
    const kernels::Program program = kernels::deserialize(rest.first(load.program_bytes));
    tensors = program.tensors;
    die.load(lease, program, shared(load.ring_offset, kernels::ring_bytes(layout, program)),
             layout);
  }

  void operator()(const call::OpenInbox&) const {
    queue.payload_as<kernels::InboxHandle>() = die.open_inbox(lease);
  }
  void operator()(const call::LinkPeer&) const {
    die.link_peer(lease, queue.payload_as<kernels::InboxHandle>());
  }

  void operator()(const call::Upload& upload) const {
    require(static_cast<std::size_t>(upload.tensor) < tensors.size(), "an unknown tensor");
    const kernels::Tensor& tensor = tensors[upload.tensor];
    const std::uint64_t bytes = upload.row_count * kernels::row_bytes(tensor.type, tensor.columns);
    die.queue_upload(
        lease, {upload.tensor, upload.first_row, upload.row_count, shared(upload.offset, bytes)});
  }

  void operator()(const call::Mark& mark) const {
    require(mark.offset % sizeof mark.value == 0, "a misaligned mark");
    die.queue_mark(lease, reinterpret_cast<std::uint32_t*>(shared(mark.offset, sizeof mark.value)),
                   mark.value);
  }

  void operator()(const call::RunStep& step) const { die.queue_step(lease, step.form); }
  void operator()(const call::StandBy& standby) const {
    die.queue_standby(lease, standby.form, standby.order);
  }
  void operator()(const call::Renumber& renumber) const {
    die.queue_renumber(lease, renumber.last_step);
  }
  void operator()(const call::Wait&) const { die.wait(lease); }
  void operator()(const call::Check&) const { die.check(lease); }

  void operator()(const call::Profile& profile) const {
    const std::vector<double> seconds = die.profile_step(lease, profile.step.form);
    auto& reply = queue.payload_as<ProfileReply>();
    reply.count = std::min(seconds.size(), reply.seconds.size());
    std::copy_n(seconds.begin(), reply.count, reply.seconds.begin());
  }

  void operator()(const call::MeasureCeilings&) const {
    queue.payload_as<kernels::Ceilings>() = die.measure_ceilings(lease);
  }
  void operator()(const call::WritePattern& pattern) const {
    die.write_pattern(lease, pattern.bytes, pattern.seed);
  }
  void operator()(const call::CountPatternErrors& pattern) const {
    queue.payload_as<std::uint64_t>() = die.count_pattern_errors(lease, pattern.seed);
  }
};

}  // namespace

bool Executor::drain(const kernels::Lease& lease) {
  const std::uint32_t last = queue_.sent.load(std::memory_order_acquire);
  bool allocated = false;
  for (std::uint32_t number = queue_.made.load(std::memory_order_relaxed); number != last;) {
    CallQueue::Entry& entry = queue_.entry(++number);
    const Call call = entry.call;
    const bool wants_reply = entry.wants_reply;
    allocated |=
        !is_one_of<call::RunStep, call::StandBy, call::Upload, call::Mark, call::Wait, call::Check>(
            call);
    entry.started_ns.store(protocol::to_ns(protocol::Clock::now()), std::memory_order_release);
    try {
      if (queue_.failed == 0) make(lease, call);
    } catch (const kernels::SlotViolation& violation) {
      fail(violation.what());
      throw;
    } catch (const std::exception& error) {
      if (on_failure) on_failure(lease);
      fail(error.what());
    }
    if (is_one_of<call::RunStep, call::Profile>(call)) ++queue_.steps;
    if (const auto* standby = std::get_if<call::StandBy>(&call))
      queue_.steps += standby->order.steps;
    entry.ended_ns = protocol::to_ns(protocol::Clock::now());
    queue_.allocations.store(allocation_count(), std::memory_order_relaxed);
    queue_.made.store(number, std::memory_order_release);
    if (wants_reply) replies_.ring();
  }
  return allocated;
}

void Executor::make(const kernels::Lease& lease, const Call& call) {
  require(call.index() < std::variant_size_v<Call>, "an unknown kind");
  if (const auto* open = std::get_if<call::Open>(&call)) {
    require(die_ == nullptr, "the die is already open");
    die_ = open_(lease, *open);
  }
  require(die_ != nullptr, "the die is not open");
  std::visit(CallMaker{*die_, lease, queue_, memory_, tensors_}, call);
}

void Executor::fail(std::string_view cause) {
  protocol::put_text(queue_.failure, cause);
  queue_.failed.store(1, std::memory_order_release);
  replies_.ring();
}

}  // namespace diemux::worker
