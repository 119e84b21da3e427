// Sends itself signals that pass for a perf event's, while the collector is stopped. usage: injected COUNT
#include "common.h"
#include <limits.h>
#include <sys/syscall.h>

// Two deep stacks that share nothing take turns, and so soon fill the rings.
#define DESCENT(name)                                                                                     \
  KEEP void name(int depth) {                                                                             \
    siginfo_t info = {.si_signo = SIGURG, .si_code = POLL_IN, .si_fd = INT_MAX};                          \
    if (depth > 0) name(depth - 1);                                                                       \
    else CHECK(syscall(SYS_rt_tgsigqueueinfo, getpid(), gettid(), SIGURG, &info) == 0);                   \
    NO_TAIL_CALL();                                                                                       \
  }
DESCENT(first)
DESCENT(second)

int main(int count, char **words) {
  CHECK(count == 2);
  for (int half = 0; half < 2; half++) {
    kill(getppid(), half == 0 ? SIGSTOP : SIGCONT);
    for (int turn = 0; turn < atoi(words[1]) / 2; turn++) (turn % 2 ? first : second)(200);
  }
}
