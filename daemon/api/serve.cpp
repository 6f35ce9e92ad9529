#include "daemon/api/serve.h"

#include <malloc.h>
#include <pthread.h>
#include <spdlog/spdlog.h>
#include <sys/signalfd.h>

#include <csignal>
#include <utility>

#include "daemon/api/router.h"
#include "daemon/http/wire.h"

namespace diemux::api {
namespace {

// Together, well within the time that the owner allows.
constexpr std::chrono::seconds kDrainTime{5};
constexpr std::chrono::seconds kTimeToSendErrors{2};
constexpr std::chrono::milliseconds kLobbyInterval{50};
constexpr int kMallocArenas = 3;

// Must come before any thread is started.
posix::Fd catch_sigterm() {
  std::signal(SIGPIPE, SIG_IGN);
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  posix::Fd fd(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!fd) posix::throw_errno("signalfd");
  return fd;
}

}  // namespace

void serve(launch::Session& session, const config::Config& config) {
  // A wrong option is reported now, not after a download.
  rig::RigInfo whole_rig = session.rig().info();
  whole_rig.unusable.clear();
  for (const config::Model& model : config.models) launch::plan_request(whole_rig, model.options);
  // Each arena takes 64 MiB of address space and keeps its own peak, and glibc would make 16.
  mallopt(M_ARENA_MAX, kMallocArenas);
  const posix::Fd signals = catch_sigterm();
  http::Server server(http::within_descriptor_limit({}));
  service::Fleet fleet(session, config);
  Router router(server, fleet, Access(config.api_keys, config.allowed_origins, geteuid()));

  server.listen(session.rig().take_unix_listener(), router);
  spdlog::info("listening on {}", config.socket);
  if (posix::Fd listener = session.rig().take_tcp_listener()) {
    spdlog::info("listening on http://{}", http::address_of(listener.get()));
    server.listen(std::move(listener), router);
  }

  bool will_ring = false;
  server.watch(fleet.doorbell(), [&] {
    fleet.poll();
    if (fleet.lobby().has_waiters() && !std::exchange(will_ring, true)) {
      server.after(kLobbyInterval, [&] {
        will_ring = false;
        fleet.rig().doorbell().ring();
      });
    }
    const std::string failure = fleet.start_failure();
    if (!failure.empty()) throw std::runtime_error(failure);
  });
  server.watch(signals.get(), [&] {
    signalfd_siginfo ignored{};
    if (read(signals.get(), &ignored, sizeof ignored) < 0) return;
    spdlog::info("stopping");
    fleet.begin_stop();
    router.stop_preparing();
    server.stop(kDrainTime + kTimeToSendErrors);
    server.after(kDrainTime, [&fleet] { fleet.unload_all(service::kStopReason); });
  });
  server.run();
}

}  // namespace diemux::api
