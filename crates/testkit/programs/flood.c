// Sends itself signals that pass for a perf event's, from thousands of different stacks of 32 frames, at a steady rate.
// usage: flood COUNT RATE    Prints the rate that it reached, and its parent's CPU time meanwhile.
#include "common.h"
#include <limits.h>
#include <sys/syscall.h>

static siginfo_t info = {.si_signo = SIGURG, .si_code = POLL_IN, .si_fd = INT_MAX};
static pid_t pid;

KEEP void left(unsigned path, int depth);
KEEP void right(unsigned path, int depth);
// The first twelve turns are always the same.
#define TURN(name)                                                                  \
  KEEP void name(unsigned path, int depth) {                                        \
    if (depth == 0) syscall(SYS_rt_tgsigqueueinfo, pid, pid, SIGURG, &info);        \
    else if (path >> depth & 1) left(path, depth - 1), ({ __asm__ volatile("nop"); }); \
    else right(path, depth - 1);                                                    \
    NO_TAIL_CALL();                                                                 \
  }
TURN(left)
TURN(right)

int main(int count, char **words) {
  clockid_t parent;
  CHECK(count == 3 && clock_getcpuclockid(getppid(), &parent) == 0);
  long total = atol(words[1]), gap = 1000 * MS / atol(words[2]), began = clock_ns(CLOCK_MONOTONIC), before = clock_ns(parent);
  unsigned seed = pid = getpid();
  for (long sent = 0; sent < total; sent++) {
    while (clock_ns(CLOCK_MONOTONIC) - began < sent * gap) {}
    left(rand_r(&seed) % (1 << 15), 26);
  }
  printf("rate %.0f collector_ns %ld\n", 1e9 * total / (clock_ns(CLOCK_MONOTONIC) - began), clock_ns(parent) - before);
}
