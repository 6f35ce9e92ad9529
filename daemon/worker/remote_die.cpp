#include "daemon/worker/remote_die.h"

#include <utility>

namespace diemux::worker {
namespace {

using kernels::Lease;

class RemoteDie final : public kernels::Die {
 public:
  explicit RemoteDie(Caller& caller) : caller_(caller) {}
  explicit RemoteDie(std::unique_ptr<Caller> caller)
      : owned_(std::move(caller)), caller_(*owned_) {}

  kernels::DieInfo info(const Lease& lease) override { return with(lease).info(); }

  void share(const Lease& lease, std::span<std::byte> memory) override {
    const Caller& caller = with(lease);
    if (memory.empty()) return;
    caller.offset_of(&memory.front());
    caller.offset_of(&memory.back());
  }

  void load(const Lease& lease, const kernels::Program& program, std::byte* ring,
            const kernels::RingLayout& layout) override {
    caller_.await(with(lease).post_load(program, ring, layout));
  }

  kernels::InboxHandle open_inbox(const Lease& lease) override { return with(lease).open_inbox(); }
  void link_peer(const Lease& lease, const kernels::InboxHandle& inbox) override {
    with(lease).link_peer(inbox);
  }

  void queue_upload(const Lease& lease, const kernels::Upload& upload) override {
    with(lease).enqueue(call::Upload{upload.tensor, upload.first_row, upload.row_count,
                                     caller_.offset_of(upload.data)});
  }

  void queue_mark(const Lease& lease, std::uint32_t* mark, std::uint32_t value) override {
    with(lease).enqueue(call::Mark{caller_.offset_of(mark), value});
  }

  void queue_step(const Lease& lease, const kernels::StepForm& form) override {
    with(lease).enqueue(call::RunStep{form});
  }

  void queue_standby(const Lease& lease, const kernels::StepForm& form,
                     const kernels::StandbyOrder& order) override {
    with(lease).enqueue(call::StandBy{form, order});
  }

  void queue_renumber(const Lease& lease, std::uint32_t last_step) override {
    with(lease).enqueue(call::Renumber{last_step});
  }

  void wait(const Lease& lease) override { with(lease).wait(); }
  void check(const Lease& lease) override { with(lease).check(); }

  std::vector<double> profile_step(const Lease& lease, const kernels::StepForm& form) override {
    return with(lease).profile_step(form);
  }

  kernels::Ceilings measure_ceilings(const Lease& lease) override {
    return with(lease).measure_ceilings();
  }

  void write_pattern(const Lease& lease, std::uint64_t bytes, std::uint32_t seed) override {
    with(lease).call(call::WritePattern{bytes, seed});
  }

  std::uint64_t count_pattern_errors(const Lease& lease, std::uint32_t seed) override {
    return with(lease).count_pattern_errors(seed);
  }

 private:
  Caller& with(const Lease& lease) {
    lease.check();
    return caller_;
  }

  std::unique_ptr<Caller> owned_;
  Caller& caller_;
};

}  // namespace

std::unique_ptr<kernels::Die> remote_die(Caller& caller) {
  return std::make_unique<RemoteDie>(caller);
}

std::unique_ptr<kernels::Die> remote_die(std::unique_ptr<Caller> caller) {
  return std::make_unique<RemoteDie>(std::move(caller));
}

}  // namespace diemux::worker
