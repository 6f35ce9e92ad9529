#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "daemon/owner/arbiter.h"
#include "daemon/owner/child.h"
#include "daemon/owner/owner.h"
#include "daemon/protocol/channel.h"

namespace diemux::owner {

// The real workers.
class WorkerProcesses final : public Workers {
 public:
  using OnLost = std::function<void(std::uint32_t place, Loss loss, const std::string& cause)>;

  // What the workers of a group share. The descriptors are borrowed.
  struct Shared {
    std::uint32_t member_count;
    int bulletin;
    int region;
    int replies;
  };

  WorkerProcesses(const Setup& setup, protocol::Bulletin& bulletin, OnLost on_lost)
      : setup_(setup), bulletin_(bulletin), on_lost_(std::move(on_lost)) {}

  // Returns once the worker has dropped its privileges and waits for its first visit.
  void start(std::uint32_t place, std::uint32_t member, const Shared& shared,
             protocol::Bell doorbell);

  // Readable when hear() will not wait. Negative if there is nothing to listen to.
  int channel(std::uint32_t place) const;
  // Passes a worker's record, or its death, on to the arbiter.
  void hear(std::uint32_t place, Arbiter& arbiter);
  // Whether it has a worker that could not be retired.
  bool left_behind(std::uint32_t place) const {
    return processes_[place] && processes_[place]->abandoned;
  }

  // When every worker has been retired.
  void detach_dies();
  // In a child of the owner, which must hold none of the workers' descriptors.
  void close_all() { processes_ = {}; }

  Time now() const override { return protocol::Clock::now(); }
  bool pause(std::uint32_t place) override;
  void grant(std::uint32_t place) override;
  bool end(std::uint32_t place, bool ask_first) override;
  void abandon(std::uint32_t place) override;
  void report_lost(std::uint32_t place, Loss loss, const std::string& cause) override {
    on_lost_(place, loss, cause);
  }

 private:
  struct Process {
    Child child;
    protocol::Channel channel;
    protocol::Bell doorbell;
    enum { kNew, kFirstVisit, kStarted } phase = kNew;
    bool paused = false;
    bool abandoned = false;
    std::string node;  // If it was handed over.
    std::vector<posix::Fd> driver_files;
  };

  void attach(std::uint32_t place);
  void end_first_visit(Process& process);

  const Setup& setup_;
  protocol::Bulletin& bulletin_;
  OnLost on_lost_;
  std::array<std::optional<Process>, protocol::kMaxPlaces> processes_;
  std::set<std::uint32_t> attached_;  // Dies.
};

}  // namespace diemux::owner
