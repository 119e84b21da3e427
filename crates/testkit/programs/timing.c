// Time that is easy to miss or to misplace. usage: timing kernel|brief|periodic
#include "common.h"
#include <poll.h>
#include <stdatomic.h>

static char block[8 << 20];
static _Atomic long spent_briefly;
static long spent[2];

KEEP void in_kernel(int zeros, long size) { CHECK(read(zeros, block, size) == size); }
KEEP void in_user(long rounds) { spin(rounds); }

// Neither a short read nor an interrupted poll is allowed.
static void kernel(void) {
  int zeros = open("/dev/zero", O_RDONLY);
  unsigned seed = 1;
  for (long last = cpu_ns(), now; spent[0] < 5000 * MS || spent[1] < 2000 * MS; last = now) {
    for (int call = rand_r(&seed) % 16; call >= 0; call--) in_kernel(zeros, sizeof block);
    spent[0] += (now = cpu_ns()) - last;
    last = now;
    in_user(rand_r(&seed) % 4000000);
    spent[1] += (now = cpu_ns()) - last;
    if (seed % 64 == 0) CHECK(poll(NULL, 0, 1) == 0);
  }
  truth("in_kernel", spent[0]);
  truth("in_user", spent[1]);
}

// From 0.2 to 0.95 ms. The wall clock is read because that takes no system call.
KEEP void *briefly(void *seed) {
  long began = cpu_ns(), end = clock_ns(CLOCK_MONOTONIC) + 200000 + (unsigned long)seed % 750000;
  while (clock_ns(CLOCK_MONOTONIC) < end) spin(5000);
  spent_briefly += cpu_ns() - began;
  return NULL;
}

static void brief(void) {
  for (unsigned seed = 1; spent_briefly < 6000 * MS;) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, briefly, (void *)(long)rand_r(&seed)) == 0);
    pthread_join(thread, NULL);
  }
  truth("briefly", spent_briefly);
}

// Each counts its own turns round the same loop, which cost the same and need no system call.
#define PHASE(name, index, from, to)                                               \
  KEEP void name(void) {                                                           \
    for (long at; (at = clock_ns(CLOCK_MONOTONIC) % MS) >= from && at < to;) spent[index]++; \
  }
PHASE(first_quarter, 0, 0, MS / 4)
PHASE(the_rest, 1, MS / 4, MS)

static void periodic(void) {
  long began = cpu_ns();
  while (cpu_ns() - began < 4000 * MS)
    for (int turn = 0; turn < 50; turn++) first_quarter(), the_rest();
  double each = (double)(cpu_ns() - began) / (spent[0] + spent[1]);
  truth("first_quarter", spent[0] * each);
  truth("the_rest", spent[1] * each);
}

int main(int count, char **words) {
  CHECK(count == 2);
  if (!strcmp(words[1], "kernel")) kernel();
  if (!strcmp(words[1], "brief")) brief();
  if (!strcmp(words[1], "periodic")) periodic();
}
