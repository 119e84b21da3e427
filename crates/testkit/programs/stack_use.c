// Measures how much of a thread's own stacks the profiler uses, by painting them first.
#include "common.h"

#define BYTES (256 << 10)
static char alternate[BYTES], own[BYTES] __attribute__((aligned(4096)));
static void nothing(int signal) { (void)signal; }

static long used(const char *stack) {
  long untouched = 0;
  while (stack[untouched] == 'x') untouched++;
  return BYTES - untouched;
}

static KEEP void recurse(int depth) {
  if (depth) recurse(depth - 1), ({ NO_TAIL_CALL(); });
  else burn(300 * MS);
}

static void *allocate(void *unused) {
  long above = own + BYTES - (char *)__builtin_frame_address(0);
  for (int turn = 0; turn < 1000; turn++) {
    void *volatile block = malloc(100);
    free(block);
  }
  long below = used(own) - above;
  return truth("hook", below), unused;
}

int main(void) {
  memset(alternate, 'x', BYTES), memset(own, 'x', BYTES);
  CHECK(sigaltstack(&(stack_t){alternate, 0, BYTES}, NULL) == 0);
  recurse(100);
  long by_samples = used(alternate);
  // With a stack that is painted anew, and at once, an empty handler shows the kernel's part.
  long by_kernel = BYTES;
  sigaction(SIGUSR1, &(struct sigaction){.sa_handler = nothing, .sa_flags = SA_ONSTACK}, NULL);
  for (int turn = 0; turn < 100; turn++) {
    memset(alternate + BYTES - by_samples, 'x', by_samples), kill(getpid(), SIGUSR1);
    long now = by_samples;
    while (alternate[BYTES - now] == 'x') now--;
    if (now < by_kernel) by_kernel = now;
  }
  truth("handler", by_samples - by_kernel);

  pthread_attr_t attributes;
  pthread_t thread;
  pthread_attr_init(&attributes), pthread_attr_setstack(&attributes, own, BYTES);
  CHECK(pthread_create(&thread, &attributes, allocate, NULL) == 0 && pthread_join(thread, NULL) == 0);
}
