#include "daemon/owner/owner.h"

#include <fmt/core.h>
#include <spdlog/spdlog.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>

#include <algorithm>
#include <csignal>
#include <list>
#include <new>
#include <stdexcept>

#include "daemon/owner/arbiter.h"
#include "daemon/owner/child.h"
#include "daemon/owner/listener.h"
#include "daemon/owner/worker_processes.h"
#include "daemon/protocol/shared_memory.h"
#include "daemon/protocol/text.h"

namespace diemux::owner {
namespace {

using protocol::Channel;
using protocol::Clock;
using protocol::ControlRequest;
using protocol::kMaxDies;
using protocol::kNever;

constexpr std::chrono::seconds kServerPatience{15};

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

struct Group {
  std::vector<std::uint32_t> dies;
  Channel channel;
  posix::Fd region;
  protocol::Bell replies;
  bool retiring = false;
};

class Owner {
 public:
  explicit Owner(Setup setup) : setup_(std::move(setup)) {}
  int run();

 private:
  void start_server();
  void wait_and_hear(Time deadline);
  void hear_signal();
  void hear_server();
  void hear_group(Group& group);
  void check_free(std::uint32_t die);
  bool start_group(const ControlRequest& request);
  void retire(Group& group);
  void report_lost(std::uint32_t die, const std::string& cause);
  int finish();

  Setup setup_;
  posix::Fd signals_ = take_over_signals();
  posix::Fd bulletin_fd_ =
      protocol::make_shared_memory("diemux-bulletin", sizeof(protocol::Bulletin));
  protocol::Mapping mapping_{bulletin_fd_.get(), protocol::Mapping::Access::kSoleWriter};
  protocol::Bulletin& bulletin_ = *new (mapping_.bytes().data()) protocol::Bulletin{};
  WorkerProcesses workers_{setup_, bulletin_, [this](std::uint32_t die, const std::string& cause) {
                             report_lost(die, cause);
                           }};
  Arbiter arbiter_{*setup_.slot, workers_, bulletin_};
  std::optional<UnixListener> unix_listener_;
  posix::Fd tcp_listener_;
  std::optional<Child> server_;
  Channel control_;
  std::list<Group> groups_;
  std::optional<std::uint32_t> first_die_;
  bool stopping_ = false;
  Time kill_server_at_ = kNever;
};

int Owner::run() {
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  // The default of 50 us would add to every step. Children inherit this.
  prctl(PR_SET_TIMERSLACK, 1000);
  start_server();
  while (true) {
    const Time deadline = arbiter_.advance();
    groups_.remove_if([this](const Group& group) {
      return group.retiring && std::none_of(group.dies.begin(), group.dies.end(),
                                            [this](auto die) { return arbiter_.has_worker(die); });
    });
    if (!control_ && groups_.empty()) return finish();
    if (Clock::now() >= kill_server_at_) {
      spdlog::error("the server did not stop in {} s, so it is killed", kServerPatience.count());
      server_->signal(SIGKILL);
      kill_server_at_ = kNever;
    }
    wait_and_hear(std::min(deadline, kill_server_at_));
  }
}

void Owner::start_server() {
  if (!setup_.socket_path.empty()) unix_listener_.emplace(setup_.socket_path, setup_.socket_group);
  if (!setup_.listen.empty()) tcp_listener_ = listen_on_tcp(setup_.listen);
  auto channels = Channel::pair();
  server_ = Child::fork("diemux-server", setup_.server_account, SIGTERM, [&] {
    setup_.slot.reset();
    signals_.reset();
    channels.first = {};
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, nullptr);
    return setup_.server({std::move(channels.second), std::move(bulletin_fd_),
                          posix::Fd(unix_listener_ ? unix_listener_->fd() : -1),
                          std::move(tcp_listener_)});
  });
  control_ = std::move(channels.first);
}

void Owner::wait_and_hear(Time deadline) {
  // A group has at least one die to itself, so there are no more groups than dies.
  std::array<pollfd, 2 + 2 * kMaxDies> watched{};
  std::size_t count = 0;
  const auto watch = [&](int fd) { watched[count++] = {fd, POLLIN, 0}; };
  for (std::uint32_t die = 0; die < kMaxDies; ++die) watch(workers_.channel(die));
  for (const Group& group : groups_) watch(group.retiring ? -1 : group.channel.fd());
  watch(signals_.get());
  watch(control_.fd());
  if (!protocol::poll_until({watched.data(), count}, deadline)) return;

  const pollfd* next = watched.data();
  const auto ready = [&next] { return next++->revents != 0; };
  for (std::uint32_t die = 0; die < kMaxDies; ++die) {
    if (ready() && workers_.channel(die) >= 0) workers_.hear(die, arbiter_);
  }
  for (Group& group : groups_) {
    if (ready()) hear_group(group);
  }
  if (ready()) hear_signal();
  if (ready()) hear_server();
}

void Owner::hear_signal() {
  signalfd_siginfo info{};
  if (read(signals_.get(), &info, sizeof info) != sizeof info) return;
  if (std::exchange(stopping_, true)) return;
  server_->signal(SIGTERM);
  kill_server_at_ = Clock::now() + kServerPatience;
}

void Owner::hear_server() {
  const auto request = control_.receive<ControlRequest>();
  bool answered = false;
  try {
    if (request && request->kind == ControlRequest::Kind::kStartGroup) {
      answered = start_group(*request);
    } else if (request) {
      const posix::Fd file = setup_.open_model(protocol::get_text(request->path));
      answered = control_.offer(protocol::ControlReply{}, std::array{file.get()});
    }
  } catch (const std::exception& error) {
    protocol::ControlReply reply;
    protocol::put_text(reply.refusal, error.what());
    answered = control_.offer(reply);
  }
  if (answered) return;
  control_ = {};
  for (Group& group : groups_) retire(group);
}

void Owner::hear_group(Group& group) {
  // The policy should see every request that waits, yet a flood must not keep the owner here.
  for (std::uint32_t heard = 0; heard < 4 * kMaxDies; ++heard) {
    const auto request = group.channel.receive<protocol::VisitRequest>();
    if (!request || !contains(group.dies, request->die)) return retire(group);
    // With another model at work, a guess could cost both a swap.
    if (request->kind == protocol::VisitRequest::Kind::kVisit || groups_.size() == 1) {
      arbiter_.request(*request);
    }
    if (!protocol::wait_readable(group.channel.fd(), Clock::now())) return;
  }
}

void Owner::check_free(std::uint32_t die) {
  const auto refuse = [die](const std::string& why) {
    throw std::runtime_error(fmt::format("die {} cannot be used: {}", die, why));
  };
  if (!contains(setup_.dies, die)) refuse("this rig has no such die");
  if (!arbiter_.pinned_reason().empty()) refuse(arbiter_.pinned_reason());
  if (workers_.left_behind(die)) refuse("its last worker could not be retired; reboot");
  for (const Group& group : groups_) {
    if (contains(group.dies, die)) refuse("another model is on it");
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
  Group& group = groups_.emplace_back(
      Group{.channel = std::move(channels.first),
            .region = protocol::make_shared_memory("diemux-region", request.region_bytes)});
  std::vector<int> descriptors{channels.second.fd(), group.region.get(), group.replies.fd()};
  try {
    for (std::uint32_t member = 0; member < dies.size(); ++member) {
      const std::uint32_t die = dies[member];
      workers_.start(
          die, member,
          {request.die_count, bulletin_fd_.get(), group.region.get(), group.replies.fd()});
      group.dies.push_back(die);
      if (!setup_.slot->exclusive()) descriptors.push_back(workers_.doorbell(die));
      arbiter_.add(die);
    }
  } catch (...) {
    retire(group);
    throw;
  }
  return control_.offer(protocol::ControlReply{}, descriptors);
}

void Owner::retire(Group& group) {
  group.retiring = true;
  for (const std::uint32_t die : group.dies) arbiter_.retire(die);
}

void Owner::report_lost(std::uint32_t die, const std::string& cause) {
  protocol::DieLost event{.die = die};
  protocol::put_text(event.cause, cause);
  for (Group& group : groups_) {
    if (!contains(group.dies, die)) continue;
    if (group.retiring || !group.channel.offer(event)) spdlog::error("die {}: {}", die, cause);
  }
}

int Owner::finish() {
  const bool all_retired = std::none_of(setup_.dies.begin(), setup_.dies.end(),
                                        [this](auto die) { return workers_.left_behind(die); });
  if (all_retired) workers_.detach_dies();
  std::optional<Ending> ending = server_->await_end(Clock::now() + kServerPatience);
  if (!ending) {
    server_->signal(SIGKILL);
    ending = server_->await_end(Clock::now() + kServerPatience);
  }
  if (!ending) throw std::runtime_error("the server cannot be killed");
  server_->reap();
  if (ending->killed) {
    throw std::runtime_error(stopping_ ? "interrupted" : "the server " + ending->describe());
  }
  return all_retired ? ending->code : 1;
}

}  // namespace

int run(Setup setup) {
  return Owner(std::move(setup)).run();
}

}  // namespace diemux::owner
