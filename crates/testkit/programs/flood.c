// Takes samples at a steady rate, from thousands of different stacks of 32 frames. Signals could not come fast enough,
// so it calls the handler itself. usage: flood COUNT RATE    Prints the rate reached, and its parent's CPU time.
#include "common.h"
#include <limits.h>
#include <sys/syscall.h>
#include <ucontext.h>

static siginfo_t info = {.si_signo = SIGURG, .si_code = POLL_IN, .si_fd = INT_MAX};
static struct { void (*handler)(int, siginfo_t *, void *); long rest[3]; } action;

KEEP void sample(void) {
  ucontext_t context;
  getcontext(&context), action.handler(SIGURG, &info, &context);
  NO_TAIL_CALL();
}

KEEP void left(unsigned path, int depth);
KEEP void right(unsigned path, int depth);
// The first twelve turns are always the same.
#define TURN(name)                                                                  \
  KEEP void name(unsigned path, int depth) {                                        \
    if (depth == 0) sample();                                                       \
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
  unsigned seed = 1;
  CHECK(syscall(SYS_rt_sigaction, SIGURG, NULL, &action, 8) == 0);
  for (long sent = 0; sent < total; sent++) {
    while (clock_ns(CLOCK_MONOTONIC) - began < sent * gap) {}
    left(rand_r(&seed) % (1 << 15), 25);
  }
  printf("rate %.0f collector_ns %ld\n", 1e9 * total / (clock_ns(CLOCK_MONOTONIC) - began), clock_ns(parent) - before);
}
