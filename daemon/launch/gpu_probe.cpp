#include "daemon/launch/gpu_probe.h"

#include <fmt/core.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "daemon/protocol/channel.h"
#include "daemon/protocol/records.h"
#include "daemon/protocol/text.h"
#include "daemon/worker/calls.h"
#if __has_include("kernels/cuda/cuda_die.h")
#include "kernels/cuda/cuda_die.h"
#endif

namespace diemux::launch {
namespace {

constexpr std::chrono::seconds kPatience{120};

struct Answer {
  protocol::Sentence failure{};
  std::uint32_t count = 0;
  std::array<worker::InfoReply, protocol::kMaxDies> gpus{};

  friend bool in_range(const Answer& answer) { return answer.count <= answer.gpus.size(); }
};

Answer ask_driver() {
  Answer answer;
  try {
#if __has_include("kernels/cuda/cuda_die.h")
    for (const kernels::DieInfo& gpu : kernels::cuda::list_gpus(kernels::Lease::permanent())) {
      if (answer.count < answer.gpus.size()) answer.gpus[answer.count++] = worker::to_reply(gpu);
    }
#endif
  } catch (const std::exception& error) {
    protocol::put_text(answer.failure, error.what());
  }
  return answer;
}

}  // namespace

std::vector<kernels::DieInfo> probe_gpus() {
  auto ends = protocol::Channel::pair();
  const pid_t pid = fork();
  if (pid < 0) posix::throw_errno("cannot look for GPUs");
  if (pid == 0) _exit(ends.second.send(ask_driver()) ? 0 : 1);
  ends.second = {};
  if (!protocol::wait_readable(ends.first.fd(), protocol::Clock::now() + kPatience)) {
    kill(pid, SIGKILL);
    throw kernels::DieError(fmt::format(
        "the NVIDIA driver did not list its GPUs in {} s; run `diemux doctor`", kPatience.count()));
  }
  const std::optional<Answer> answer = ends.first.receive<Answer>();
  waitpid(pid, nullptr, 0);
  if (!answer) throw kernels::DieError("the NVIDIA driver crashed; run `diemux doctor`");
  if (answer->failure[0] != '\0') throw kernels::DieError(protocol::get_text(answer->failure));
  if (answer->count == 0) {
    throw kernels::DieError("the NVIDIA driver lists no GPU; run `diemux doctor`");
  }
  std::vector<kernels::DieInfo> gpus;
  for (std::uint32_t i = 0; i < answer->count; ++i)
    gpus.push_back(worker::from_reply(answer->gpus[i]));
  std::sort(gpus.begin(), gpus.end(),
            [](const auto& a, const auto& b) { return a.bus_id < b.bus_id; });
  return gpus;
}

}  // namespace diemux::launch
