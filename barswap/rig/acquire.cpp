#include <fmt/format.h>
#include <spawn.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdlib>
#include <system_error>

#include "barswap/nvidia/nvidia.h"
#include "barswap/rig/rig.h"
#include "barswap/rig/steps.h"
#include "barswap/topology/board.h"

namespace diemux::barswap {
namespace {

Survey survey_with_module() {
  Survey survey = survey_machine();
  if (survey.layout == ModuleLayout::kNotLoaded) {
    throw std::runtime_error("there is no slot: bar_swap is not loaded. Run `diemux rig up`");
  }
  return survey;
}

pid_t spawn(std::vector<std::string> command, const sigset_t& mask) {
  std::vector<char*> arguments;
  for (std::string& argument : command) arguments.push_back(argument.data());
  arguments.push_back(nullptr);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &mask);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  pid_t child = 0;
  const int error =
      posix_spawnp(&child, arguments[0], nullptr, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  if (error != 0)
    throw std::system_error(error, std::generic_category(), "cannot run " + command[0]);
  return child;
}

// The slot must stay until the command has gone, so a request to end is passed on to it. Such
// signals stay blocked afterwards, for the clean-up.
int run_to_its_end(const std::vector<std::string>& command) {
  sigset_t awaited;
  sigset_t before;
  sigemptyset(&awaited);
  for (const int signal : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM}) sigaddset(&awaited, signal);
  std::signal(SIGCHLD, SIG_DFL);
  sigprocmask(SIG_BLOCK, &awaited, &before);
  const pid_t child = spawn(command, before);
  int status = 0;
  while (::waitpid(child, &status, WNOHANG) == 0) {
    siginfo_t received{};
    const int signal = sigwaitinfo(&awaited, &received);
    // The terminal's signals have reached the child already.
    if (signal > 0 && signal != SIGCHLD && received.si_code != SI_KERNEL) ::kill(child, signal);
  }
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

int run_command(const AcquireOptions& options, const SurveyedDie& die) {
  if (options.dry_run) {
    fmt::print("dry run: running {}\n", fmt::join(options.command, " "));
    return 0;
  }
  ::setenv("DIEMUX_DIE", std::to_string(die.index).c_str(), 1);
  ::setenv("DIEMUX_DIE_ADDRESS", die.address.c_str(), 1);
  try {
    return run_to_its_end(options.command);
  } catch (const std::system_error& error) {
    constexpr int kCommandNotRun = 127;
    fmt::print(stderr, "diemux: {}\n", error.what());
    return kCommandNotRun;
  }
}

}  // namespace

int rig_acquire(const AcquireOptions& options) {
  const Survey survey = survey_with_module();
  if (options.die >= survey.dies.size()) {
    throw std::invalid_argument(
        fmt::format("there is no die {}: this rig has {}", options.die, survey.dies.size()));
  }
  const SurveyedDie& die = survey.dies[options.die];
  if (!die.swappable && !die.mapped) {
    throw std::runtime_error(name_of(die) + " was left out of the layout; see `diemux rig status`");
  }
  Steps steps({.dry_run = options.dry_run});
  if (options.command.empty()) {
    steps.acquire(die.index, options.reset);
    return 0;
  }

  // CUDA and nvidia-smi start every die that is bound, so only this one may be.
  const bool with_driver =
      die.swappable && read_module_status().id == kK80 && !installed_nvidia_version().empty();
  for (const SurveyedDie& other : survey.dies) {
    const bool stays = other.index == die.index && !options.reset;
    if (other.swappable && other.driver == "nvidia" && !stays) steps.unbind(other);
  }
  steps.acquire(die.index, options.reset);
  if (with_driver) steps.bind(survey, die);
  const int exit_code = run_command(options, die);
  if (with_driver) steps.unbind(die);
  steps.release();
  return exit_code;
}

void rig_release(bool dry_run) {
  survey_with_module();
  Steps({.dry_run = dry_run}).release();
}

}  // namespace diemux::barswap
