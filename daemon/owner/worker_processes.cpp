#include "daemon/owner/worker_processes.h"

#include <fmt/core.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <csignal>
#include <stdexcept>

#include "daemon/owner/confinement.h"

namespace diemux::owner {
namespace {

using protocol::die_at;
using std::chrono::seconds;

constexpr seconds kStartPatience{30};
constexpr seconds kStopPatience{10};
constexpr seconds kExitPatience{5};
constexpr seconds kKillPatience{30};  // The driver frees up to 11 GiB on the way out.

}  // namespace

void WorkerProcesses::start(std::uint32_t place, std::uint32_t member, const Shared& shared,
                            protocol::Bell doorbell) {
  const std::uint32_t die = die_at(place);
  auto channels = protocol::Channel::pair();
  const bool exclusive = setup_.slot->exclusive();
  bulletin_.dies[place].retire = 0;
  // The worker inherits the owner's blocked signals, so a SIGTERM to every process of the service
  // does not end it out of the slot.
  const auto body = [&] {
    close_descriptors_except(std::array{channels.second.fd(), doorbell.fd(), shared.bulletin,
                                        shared.region, shared.replies});
    return setup_.worker({.die = die,
                          .place = place,
                          .member = member,
                          .member_count = shared.member_count,
                          .exclusive = exclusive,
                          .owner = std::move(channels.second),
                          .bulletin = posix::Fd(shared.bulletin),
                          .region = posix::Fd(shared.region),
                          .doorbell = std::move(doorbell),
                          .replies = protocol::Bell(posix::Fd(shared.replies))});
  };
  std::optional<Account> account = setup_.worker_account;
  if (setup_.guard_dies) {
    const bool keeps_admin = account && account->keeps_admin;
    account = confined_account(setup_.first_confined_uid, die);
    account->keeps_admin = keeps_admin;
  }
  const bool has_private_dev = setup_.guard_dies && !setup_.common_nodes.empty();
  const Child child = Child::fork(fmt::format("diemux-die-{}", die).c_str(), account,
                                  setup_.guard_dies ? SIGSTOP : SIGKILL, body,
                                  has_private_dev ? enter_private_dev : nullptr);
  channels.second = {};
  Process& process =
      processes_[place].emplace(Process{child, std::move(channels.first), std::move(doorbell)});
  bulletin_.dies[place].pid = child.pid();
  try {
    if (!protocol::wait_readable(process.channel.fd(), now() + kStartPatience) ||
        !process.channel.receive<protocol::Release>()) {
      throw std::runtime_error(fmt::format("the worker of die {} did not start", die));
    }
    if (exclusive) return;
    attach(place);
    end_first_visit(process);
  } catch (...) {
    if (!end(place, false)) abandon(place);
    throw;
  }
}

int WorkerProcesses::channel(std::uint32_t place) const {
  return processes_[place] ? processes_[place]->channel.fd() : -1;
}

void WorkerProcesses::hear(std::uint32_t place, Arbiter& arbiter) {
  Process& process = *processes_[place];
  const auto release = process.channel.receive<protocol::Release>();
  if (release && arbiter.release(place, release->calls)) {
    end_first_visit(process);
    if (!setup_.guard_dies || release->opened_files == 0) return;
    try {
      process.driver_files = copy_descriptors(process.child.pid(), setup_.driver_files);
    } catch (const std::exception& error) {
      arbiter.lose(place,
                   fmt::format("its worker's driver files cannot be held: {}", error.what()));
    }
    return;
  }
  process.channel = {};
  const std::optional<Ending> ending = process.child.await_end(now() + seconds(1));
  arbiter.lose(place,
               "its worker " + (ending ? ending->describe() : "stopped answering the owner"));
}

bool WorkerProcesses::pause(std::uint32_t place) {
  Process& process = *processes_[place];
  process.paused = true;
  return process.child.stop(now() + kStopPatience);
}

void WorkerProcesses::attach(std::uint32_t place) {
  Process& process = *processes_[place];
  if (process.phase != Process::kNew || !setup_.driver) return;
  process.phase = Process::kFirstVisit;
  const std::uint32_t die = die_at(place);
  attached_.insert(die);
  const std::string node = setup_.driver->attach(die);
  if (!setup_.guard_dies) return;
  const uid_t uid = setup_.first_confined_uid + die;
  if (!setup_.common_nodes.empty()) {
    for (const std::string& path : setup_.common_nodes)
      copy_node_to(process.child.pid(), path, uid);
    return copy_node_to(process.child.pid(), node, uid);
  }
  hand_over_node(node, uid);
  process.node = node;
}

void WorkerProcesses::end_first_visit(Process& process) {
  if (process.phase != Process::kFirstVisit) return;
  process.phase = Process::kStarted;
  setup_.driver->first_visit_ended();
}

void WorkerProcesses::detach_dies() {
  if (!setup_.guard_dies) return;
  for (const std::uint32_t die : attached_) {
    try {
      setup_.slot->acquire(die);
      setup_.driver->detach(die);
    } catch (const std::exception& error) {
      spdlog::warn("die {} stays bound, so do not run nvidia-smi: {}", die, error.what());
    }
  }
}

void WorkerProcesses::grant(std::uint32_t place) {
  Process& process = *processes_[place];
  attach(place);
  process.doorbell.ring();
  if (std::exchange(process.paused, false)) process.child.signal(SIGCONT);
}

bool WorkerProcesses::end(std::uint32_t place, bool ask_first) {
  Process& process = *processes_[place];
  if (ask_first) {
    bulletin_.dies[place].retire = 1;
    process.doorbell.ring();
    process.child.signal(SIGCONT);
  }
  if (!ask_first || !process.child.await_end(now() + kExitPatience)) {
    process.child.signal(SIGKILL);
    if (!process.child.await_end(now() + kKillPatience)) return false;
  }
  process.child.reap();
  end_first_visit(process);
  const std::optional<Process>& neighbour = processes_[protocol::neighbour_of(place)];
  const bool is_node_needed = neighbour && !neighbour->node.empty();
  if (!process.node.empty() && !is_node_needed && lchown(process.node.c_str(), 0, 0) != 0) {
    spdlog::warn("cannot take {} back from the worker of die {}", process.node, die_at(place));
  }
  // Closing the last copies of its descriptors is what makes the driver clean up.
  processes_[place].reset();
  bulletin_.dies[place].pid = 0;
  return true;
}

void WorkerProcesses::abandon(std::uint32_t place) {
  if (!setup_.guard_dies && end(place, false)) return;
  Process& process = *processes_[place];
  process.abandoned = true;
  process.channel = {};
  spdlog::error("process {}, the worker of die {}, is left as it is: it cannot be ended safely",
                process.child.pid(), die_at(place));
}

}  // namespace diemux::owner
