/* Makes the mistakes that a rig program can make, and prints "what: outcome" for each. The calls
 * are spelled out here, not taken from the module's header, so that a changed number shows. */
#define _GNU_SOURCE
#include <barswap/barswap.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

static const unsigned long kQuery = _IOR('B', 3, uint32_t[19]);
static const unsigned long kAcquire = _IOWR('B', 4, uint64_t[5]);
static const unsigned long kRelease = _IOW('B', 5, uint32_t[2]);

static void report(const char* what, int result) {
  printf("%s: %s\n", what, result == 0 ? "ok" : strerrorname_np(errno));
}

static int call(int fd, unsigned long command, uint32_t die, uint32_t flags) {
  uint32_t argument[19] = {die, flags};
  return ioctl(fd, command, argument);
}

static void report_active(const char* what, int fd) {
  uint32_t state[19] = {0};
  ioctl(fd, kQuery, state);
  printf("%s: %d\n", what, (int)state[18]);
}

static void bad_arguments(int fd) {
  report("release an empty slot", call(fd, kRelease, 2, 0));
  report("acquire", call(fd, kAcquire, 1, 0));
  report("acquire a die that is not there", call(fd, kAcquire, 4, 0));
  report("acquire die -1", call(fd, kAcquire, UINT32_MAX, 0));
  report("acquire with unknown flags", call(fd, kAcquire, 0, 2));
  report("release another die", call(fd, kRelease, 0, 0));
  report("release with flags", call(fd, kRelease, 1, 1));
  report("unknown call", call(fd, _IOW('B', 9, uint32_t), 0, 0));
  report("wrong size", call(fd, _IOWR('B', 4, uint32_t), 0, 0));
  report("null acquire", ioctl(fd, kAcquire, NULL));
  report("null query", ioctl(fd, kQuery, NULL));
  report_active("active after the refusals", fd);
}

static void other_callers(int fd) {
  const int second = open("/dev/bar_swap", O_RDWR);
  report("second opener queries", call(second, kQuery, 0, 0));
  report("second opener acquires", call(second, kAcquire, 0, 0));
  report("second opener releases", call(second, kRelease, 1, 0));
  if (fork() == 0) {
    report("a child that dropped root acquires", setuid(65534) || call(fd, kAcquire, 0, 0));
    _exit(0);
  }
  wait(NULL);
  close(fd);
  report("second opener acquires after the first closed", call(second, kAcquire, 0, 0));
  report("acquire with a reset", call(second, kAcquire, 0, 1));
  close(second);
}

static void stale_pointer(void) {
  if (fork() == 0) {
    bs_context* ctx = bs_init();
    volatile char* first = bs_acquire(ctx, 0)->vram;
    *first = 1;
    bs_acquire(ctx, 1);
    *first = 2;
    _exit(0);
  }
  int status = 0;
  wait(&status);
  printf("write to a die that is out: %s\n",
         WIFSIGNALED(status) ? sigabbrev_np(WTERMSIG(status)) : "allowed");
}

int main(void) {
  setvbuf(stdout, NULL, _IONBF, 0);
  const int fd = open("/dev/bar_swap", O_RDWR);
  bad_arguments(fd);
  other_callers(fd);
  stale_pointer();
  return 0;
}
