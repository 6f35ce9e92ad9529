#include "daemon/owner/owner.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <spdlog/spdlog.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>

#include <algorithm>
#include <bitset>
#include <csignal>
#include <list>
#include <new>
#include <stdexcept>

#include "daemon/owner/arbiter.h"
#include "daemon/owner/leftovers.h"
#include "daemon/owner/server_process.h"
#include "daemon/owner/supervisor.h"
#include "daemon/owner/worker_processes.h"
#include "daemon/protocol/shared_memory.h"
#include "daemon/protocol/text.h"

namespace diemux::owner {
namespace {

using protocol::Channel;
using protocol::Clock;
using protocol::ControlRequest;
using protocol::die_at;
using protocol::DieNews;
using protocol::kMaxPlaces;
using protocol::VisitRequest;

bool contains(const std::vector<std::uint32_t>& dies, std::uint32_t die) {
  return std::find(dies.begin(), dies.end(), die) != dies.end();
}

// Returns a descriptor that is readable after a signal that asks diemux to stop.
posix::Fd take_over_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGTERM, SIGINT}) sigaddset(&signals, number);
  // Under nohup it is ignored, and blocking it would bring it back.
  if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) sigaddset(&signals, SIGHUP);
  posix::Fd fd(signalfd(-1, &signals, SFD_CLOEXEC));
  if (!fd) posix::throw_errno("signalfd");
  sigaddset(&signals, SIGCHLD);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  std::signal(SIGCHLD, SIG_DFL);
  std::signal(SIGTERM, SIG_DFL);
  std::signal(SIGPIPE, SIG_IGN);
  return fd;
}

posix::Fd duplicate(int fd) {
  posix::Fd copy(fcntl(fd, F_DUPFD_CLOEXEC, 0));
  if (!copy) posix::throw_errno("cannot copy a descriptor");
  return copy;
}

// A die's worker could not be started.
struct StartFailure : std::runtime_error {
  StartFailure(std::uint32_t place, const std::string& cause)
      : std::runtime_error(cause), die(die_at(place)) {}
  std::uint32_t die;
};

struct WorkerSet {
  bool has_requests() const {
    return !retiring && protocol::wait_readable(channel.fd(), Clock::now());
  }

  Channel channel;
  // With a copy of the server's end here, the channel does not close when the server dies.
  protocol::KeptGroup kept;
  std::bitset<kMaxPlaces> leaving;  // The server waits to hear that these are vacant.
  bool retiring = false;
};

class Owner {
 public:
  explicit Owner(Setup setup) : setup_(std::move(setup)) {}
  int run();

 private:
  void start_server();
  void restart_server();
  void wait_and_hear(Time deadline);
  void hear_signal();
  void hear_server();
  void hear_group(WorkerSet& group);
  bool answer(const ControlRequest& request);
  void check_free(std::uint32_t place, const WorkerSet* vacated_by = nullptr);
  bool start_group(const ControlRequest& request);
  bool start_worker(std::uint32_t vacant_die, std::uint32_t die);
  WorkerProcesses::Shared shared_by(const WorkerSet& group, std::size_t member_count) const;
  void report_vacancies(WorkerSet& group);
  void retire(WorkerSet& group);
  void report_lost(std::uint32_t die, Loss loss, const std::string& cause);
  int finish();

  Setup setup_;
  posix::Fd signals_ = take_over_signals();
  Supervisor supervisor_;
  ServerProcess server_{setup_};
  // Dies that still have a worker of an earlier owner.
  std::vector<std::uint32_t> occupied_ =
      setup_.guard_dies ? retire_leftover_workers(*setup_.slot, setup_.first_confined_uid)
                        : std::vector<std::uint32_t>();
  posix::Fd bulletin_fd_ =
      protocol::make_shared_memory("diemux-bulletin", sizeof(protocol::Bulletin));
  protocol::Mapping mapping_{bulletin_fd_.get(), protocol::Mapping::Access::kSoleWriter};
  protocol::Bulletin& bulletin_ = *new (mapping_.bytes().data()) protocol::Bulletin{};
  WorkerProcesses workers_{setup_, bulletin_, std::bind_front(&Owner::report_lost, this)};
  Arbiter arbiter_{*setup_.slot, workers_, bulletin_};
  std::list<WorkerSet> groups_;
  std::optional<std::uint32_t> first_die_;
};

int Owner::run() {
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  // The default of 50 us would add to every step. Children inherit this.
  prctl(PR_SET_TIMERSLACK, 1000);
  start_server();
  supervisor_.notify("READY=1");
  while (true) {
    for (WorkerSet& group : groups_) {
      if (server_.is_over()) retire(group);
      // The next server must not get the answers to what the dead one asked.
      while (server_.awaits_restart() && group.has_requests()) hear_group(group);
    }
    const Time deadline = arbiter_.advance();
    const auto is_retiring = [](const WorkerSet& group) {
      return group.retiring || group.leaving.any();
    };
    if (std::any_of(groups_.begin(), groups_.end(), is_retiring)) server_.excuse_delay();
    for (WorkerSet& group : groups_) report_vacancies(group);
    groups_.remove_if([this](const WorkerSet& group) {
      return group.retiring && std::none_of(group.kept.dies.begin(), group.kept.dies.end(),
                                            [this](auto die) { return arbiter_.has_worker(die); });
    });
    if (server_.is_over() && groups_.empty()) return finish();
    // The next server finds each die free or in a group that it inherits.
    if (server_.awaits_restart() && std::none_of(groups_.begin(), groups_.end(), is_retiring)) {
      restart_server();
    } else {
      wait_and_hear(std::min({deadline, server_.enforce_stop(), server_.probe(bulletin_.probes),
                              supervisor_.keep_alive()}));
    }
  }
}

void Owner::start_server() {
  server_.start([this] {
    protocol::ServerStart start{.bulletin = std::move(bulletin_fd_)};
    for (WorkerSet& group : groups_) start.kept_groups.push_back(std::move(group.kept));
    groups_.clear();
    workers_.close_all();
    setup_.slot.reset();
    signals_.reset();
    return start;
  });
}

void Owner::restart_server() {
  try {
    start_server();
  } catch (const std::exception& error) {
    spdlog::error("{}", error.what());
  }
}

void Owner::wait_and_hear(Time deadline) {
  // A group has at least one place to itself, so there are no more groups than places.
  std::array<pollfd, 2 + 2 * kMaxPlaces> watched{};
  std::size_t count = 0;
  const auto watch = [&](int fd) { watched[count++] = {fd, POLLIN, 0}; };
  for (std::uint32_t place = 0; place < kMaxPlaces; ++place) watch(workers_.channel(place));
  for (const WorkerSet& group : groups_) watch(group.retiring ? -1 : group.channel.fd());
  watch(signals_.get());
  watch(server_.control().fd());
  if (!protocol::poll_until({watched.data(), count}, deadline)) return;

  const pollfd* next = watched.data();
  const auto ready = [&next] { return next++->revents != 0; };
  for (std::uint32_t place = 0; place < kMaxPlaces; ++place) {
    if (ready() && workers_.channel(place) >= 0) workers_.hear(place, arbiter_);
  }
  for (WorkerSet& group : groups_) {
    if (ready()) hear_group(group);
  }
  if (ready()) hear_signal();
  if (ready()) hear_server();
}

void Owner::hear_signal() {
  signalfd_siginfo info{};
  if (read(signals_.get(), &info, sizeof info) != sizeof info) return;
  supervisor_.notify("STOPPING=1");
  server_.stop();
}

void Owner::hear_server() {
  Channel& control = server_.control();
  const auto request = control.receive<ControlRequest>();
  if (!request) return server_.collect();
  if (request->kind == ControlRequest::Kind::kServing) return server_.note_serving();
  if (request->kind == ControlRequest::Kind::kPulse) return server_.note_pulse();
  bool answered = false;
  try {
    answered = answer(*request);
  } catch (const std::exception& error) {
    protocol::ControlReply reply;
    protocol::put_text(reply.refusal, error.what());
    if (const auto* failure = dynamic_cast<const StartFailure*>(&error)) {
      reply.failed_die = failure->die;
    }
    answered = control.offer(reply);
  }
  if (!answered) server_.collect();
}

// False if the server cannot be told.
bool Owner::answer(const ControlRequest& request) {
  if (request.kind == ControlRequest::Kind::kStartGroup) return start_group(request);
  if (request.kind == ControlRequest::Kind::kStartWorker) {
    return start_worker(request.dies[0], request.dies[1]);
  }
  const posix::Fd file = setup_.open_model(protocol::get_text(request.path));
  return server_.control().offer(protocol::ControlReply{}, std::array{file.get()});
}

void Owner::hear_group(WorkerSet& group) {
  // The policy should see every request that waits, yet a flood must not keep the owner here.
  for (std::uint32_t heard = 0; heard < 2 * kMaxPlaces; ++heard) {
    const auto request = group.channel.receive<VisitRequest>();
    if (!request || !contains(group.kept.dies, request->die)) return retire(group);
    if (request->kind == VisitRequest::Kind::kRetire) group.leaving.set(request->die);
    // With another model at work, a guess could cost both a swap.
    if (request->kind != VisitRequest::Kind::kExpect || groups_.size() == 1) {
      arbiter_.request(*request);
    }
    if (!group.has_requests()) return;
  }
}

void Owner::check_free(std::uint32_t place, const WorkerSet* vacated_by) {
  const std::uint32_t die = die_at(place);
  const auto refuse = [die](const std::string& why) {
    throw std::runtime_error(fmt::format("die {} cannot be used: {}", die, why));
  };
  if (!contains(setup_.dies, die)) refuse("this rig has no such die");
  if (!arbiter_.pinned_reason().empty()) refuse(arbiter_.pinned_reason());
  if (workers_.left_behind(place) || workers_.left_behind(protocol::neighbour_of(place)) ||
      contains(occupied_, die)) {
    throw StartFailure(die,
                       fmt::format("the last worker of die {} could not be retired; reboot", die));
  }
  for (const WorkerSet& group : groups_) {
    if (&group != vacated_by && contains(group.kept.dies, place)) refuse("another model is on it");
  }
  if (!setup_.one_die_reason.empty() && first_die_.value_or(die) != die) {
    refuse(setup_.one_die_reason);
  }
  first_die_ = die;
}

bool Owner::start_group(const ControlRequest& request) {
  const std::span dies(request.dies.data(), request.die_count);
  for (const std::uint32_t die : dies) check_free(die);
  auto channels = Channel::pair();
  WorkerSet fresh{.channel = std::move(channels.first)};
  fresh.kept.descriptors.push_back(duplicate(channels.second.fd()));
  fresh.kept.descriptors.push_back(
      protocol::make_shared_memory("diemux-region", request.region_bytes));
  fresh.kept.descriptors.push_back(duplicate(protocol::Bell().fd()));
  WorkerSet& group = groups_.emplace_back(std::move(fresh));
  std::vector<posix::Fd>& kept = group.kept.descriptors;
  for (std::uint32_t member = 0; member < dies.size(); ++member) {
    const std::uint32_t die = dies[member];
    try {
      protocol::Bell doorbell;
      if (!setup_.slot->exclusive()) kept.push_back(duplicate(doorbell.fd()));
      workers_.start(die, member, shared_by(group, dies.size()), std::move(doorbell));
      group.kept.dies.push_back(die);
      arbiter_.add(die);
    } catch (const std::exception& error) {
      retire(group);
      throw StartFailure(die, error.what());
    }
  }
  std::vector<int> numbers;
  for (const posix::Fd& fd : kept) numbers.push_back(fd.get());
  return server_.control().offer(protocol::ControlReply{}, numbers);
}

bool Owner::start_worker(std::uint32_t vacant_die, std::uint32_t die) {
  const auto group = std::ranges::find_if(
      groups_, [=](const WorkerSet& other) { return contains(other.kept.dies, vacant_die); });
  if (group == groups_.end() || group->retiring || group->leaving[vacant_die] ||
      arbiter_.has_worker(vacant_die)) {
    throw std::runtime_error(fmt::format("die {} has left no place vacant", vacant_die));
  }
  check_free(die, die == vacant_die ? &*group : nullptr);
  protocol::KeptGroup& kept = group->kept;
  const auto member =
      static_cast<std::uint32_t>(std::ranges::find(kept.dies, vacant_die) - kept.dies.begin());
  // Taken first, so that nothing can fail between the worker's start and the server's knowing.
  protocol::Bell doorbell;
  posix::Fd kept_doorbell = duplicate(doorbell.fd());
  try {
    workers_.start(die, member, shared_by(*group, kept.dies.size()), std::move(doorbell));
  } catch (const std::exception& error) {
    throw StartFailure(die, error.what());
  }
  kept.dies[member] = die;
  std::erase_if(kept.losses, [=](const DieNews& news) { return news.die == vacant_die; });
  arbiter_.add(die);
  if (setup_.slot->exclusive()) return server_.control().offer(protocol::ControlReply{});
  const std::array sent{kept_doorbell.get()};
  kept.descriptors[protocol::kFirstDoorbell + member] = std::move(kept_doorbell);
  return server_.control().offer(protocol::ControlReply{}, sent);
}

WorkerProcesses::Shared Owner::shared_by(const WorkerSet& group, std::size_t member_count) const {
  const std::vector<posix::Fd>& kept = group.kept.descriptors;
  return {static_cast<std::uint32_t>(member_count), bulletin_fd_.get(),
          kept[protocol::kGroupRegion].get(), kept[protocol::kGroupReplies].get()};
}

void Owner::report_vacancies(WorkerSet& group) {
  for (const std::uint32_t die : group.kept.dies) {
    if (!group.leaving[die] || arbiter_.has_worker(die)) continue;
    group.leaving.reset(die);
    group.channel.offer(DieNews{.kind = DieNews::Kind::kVacant, .die = die});
  }
}

void Owner::retire(WorkerSet& group) {
  group.retiring = true;
  for (const std::uint32_t die : group.kept.dies) arbiter_.retire(die);
}

void Owner::report_lost(std::uint32_t die, Loss loss, const std::string& cause) {
  DieNews news{.die = die, .loss = loss};
  protocol::put_text(news.cause, cause);
  for (WorkerSet& group : groups_) {
    if (!contains(group.kept.dies, die)) continue;
    group.kept.losses.push_back(news);
    const bool told = server_.control() && !group.retiring;
    if (!group.channel.offer(news) || !told) spdlog::error("die {}: {}", die_at(die), cause);
  }
}

int Owner::finish() {
  bool all_retired = occupied_.empty();
  for (std::uint32_t place = 0; place < kMaxPlaces; ++place) {
    all_retired = all_retired && !workers_.left_behind(place);
  }
  if (all_retired) workers_.detach_dies();
  const int code = server_.exit_code();
  return all_retired ? code : 1;
}

}  // namespace

int run(Setup setup) {
  return Owner(std::move(setup)).run();
}

}  // namespace diemux::owner
