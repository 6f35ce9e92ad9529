#include "daemon/cli/unprivileged.h"

#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <iostream>

#include "barswap/posix/fd.h"
#include "daemon/cli/command.h"
#include "daemon/owner/account.h"

namespace diemux::cli {

bool run_unprivileged(const std::function<void()>& work) {
  const pid_t child = ::fork();
  if (child < 0) posix::throw_errno("cannot start a process");
  if (child == 0) {
    try {
      owner::drop_privileges(owner::service_account());
      ::prctl(PR_SET_PDEATHSIG, SIGKILL);
      work();
      ::_exit(kExitSuccess);
    } catch (const std::exception& error) {
      std::cerr << "diemux: " << error.what() << '\n';
      ::_exit(kExitFailure);
    }
  }
  int status = 0;
  if (::waitpid(child, &status, 0) != child) posix::throw_errno("cannot wait for the work");
  if (WIFSIGNALED(status))
    throw std::runtime_error(fmt::format("the work was ended by signal {}", WTERMSIG(status)));
  return WEXITSTATUS(status) == kExitSuccess;
}

}  // namespace diemux::cli
