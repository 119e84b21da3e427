// Things that skew in-process profilers. Each case spends about 0.2 s in each function that it names. usage: skews CASE
#include "sites.h"
#include <stdatomic.h>

KEEP void serial(void) { burn(200 * MS); }
KEEP void *parallel(void *unused) { return burn(100 * MS), unused; }

static void threads(void) {
  pthread_t ids[2];
  serial();
  for (int index = 0; index < 2; index++) CHECK(pthread_create(&ids[index], NULL, parallel, NULL) == 0);
  for (int index = 0; index < 2; index++) pthread_join(ids[index], NULL);
}

KEEP void *briefly(void *unused) { return burn(2 * MS), unused; }

// Ticks find these by chance, so there are enough for 0.8 s.
static void brief_threads(void) {
  for (long began = clock_ns(CLOCK_PROCESS_CPUTIME_ID); clock_ns(CLOCK_PROCESS_CPUTIME_ID) - began < 800 * MS;) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, briefly, NULL) == 0 && pthread_join(thread, NULL) == 0);
  }
}

KEEP void copying(void) {
  static char from[1 << 16], to[1 << 16];
  for (long began = cpu_ns(); cpu_ns() - began < 200 * MS;)
    for (int turn = 0; turn < 200; turn++) kept(memcpy(to, kept(from), sizeof to));
}
static void in_libc(void) { copying(), serial(); }

static void mapped_as_data(const char *self) {
  CHECK(mmap(NULL, 1 << 16, PROT_READ, MAP_PRIVATE, open(self, O_RDONLY), 0) != MAP_FAILED), serial();
}

KEEP void left(unsigned path, int depth);
KEEP void right(unsigned path, int depth);
#define TURN(name)                                                         \
  KEEP void name(unsigned path, int depth) {                               \
    if (depth == 0) free(kept(malloc(path % 4096))), spin(2000);           \
    else (path & 1 ? left : right)(path >> 1, depth - 1);                  \
    NO_TAIL_CALL();                                                        \
  }
TURN(left)
TURN(right)

static long resident_kib(void) {
  long pages = 0;
  FILE *file = fopen("/proc/self/statm", "r");
  CHECK(fscanf(file, "%*d %ld", &pages) == 1);
  return fclose(file), pages * 4;
}

KEEP void wandering(void) {
  unsigned seed = 1;
  for (long began = cpu_ns(); cpu_ns() - began < 200 * MS;)
    for (int turn = 0; turn < 200; turn++) left(rand_r(&seed), 30);
}

static void new_stacks(void) {
  long before = resident_kib();
  wandering(), printf("stayed small %d\n", resident_kib() - before < 4096);
}

static atomic_bool holds_lock;
static void *hold_stream(void *unused) { return flockfile(stderr), atomic_store(&holds_lock, 1), pause(), unused; }

static void locked_stream(void) {
  CHECK(pthread_create(&(pthread_t){0}, NULL, hold_stream, NULL) == 0);
  while (!holds_lock) usleep(1000);
  kept(malloc(8 * MIB)), serial();
}

int main(int count, char **words) {
  CHECK(count == 2);
  alarm(120);
  if (!strcmp(words[1], "threads")) threads();
  else if (!strcmp(words[1], "brief-threads")) brief_threads();
  else if (!strcmp(words[1], "in-libc")) in_libc();
  else if (!strcmp(words[1], "mapped-as-data")) mapped_as_data(words[0]);
  else if (!strcmp(words[1], "new-stacks")) new_stacks();
  else if (!strcmp(words[1], "locked-stream")) locked_stream();
  else return 2;
}
