// The cost of a malloc and free through whatever is preloaded, against glibc's own entry points.
// usage: pairs THREADS ROUNDS   The two take brief turns, so that a busy host slows both alike.
#include "sites.h"
#include <dlfcn.h>
#include <gnu/libc-version.h>

static void *(*plain_malloc)(size_t);
static void (*plain_free)(void *);

// The agent makes even glibc's own symbols lead to its hooks. A second copy of glibc still tells where the functions are.
static void *unhooked(const char *name) {
  void *copy = dlmopen(LM_ID_NEWLM, "libc.so.6", RTLD_NOW);
  CHECK(copy);
  return (char *)gnu_get_libc_version + ((char *)dlsym(copy, name) - (char *)dlsym(copy, "gnu_get_libc_version"));
}

enum { PAIRS = 100000, SLOTS = 1024 };

// Mixed sizes with 1,024 blocks live, as in allocs.c.
#define TURN(name, allocate, release)                                                                                 \
  KEEP double name(void) {                                                                                            \
    void *slot[SLOTS] = {0};                                                                                          \
    unsigned random = 1;                                                                                              \
    long began = cpu_ns();                                                                                            \
    for (int index = 0; index < PAIRS; index++) {                                                                     \
      random = random * 1664525 + 1013904223;                                                                         \
      release(slot[index % SLOTS]);                                                                                   \
      slot[index % SLOTS] = kept(allocate(16 + (random >> 24)));                                                      \
    }                                                                                                                 \
    for (int index = 0; index < SLOTS; index++) release(slot[index]);                                                 \
    return cpu_ns() - began;                                                                                          \
  }
TURN(hooked, malloc, free)
TURN(plain, plain_malloc, plain_free)

static int rounds;

static int compare(const void *first, const void *second) {
  return (*(double *)first > *(double *)second) - (*(double *)first < *(double *)second);
}

static void *measure(void *median) {
  double ratios[rounds];
  for (int round = 0; round < rounds; round++) ratios[round] = hooked() / plain();
  qsort(ratios, rounds, sizeof *ratios, compare);
  *(double *)median = ratios[rounds / 2];
  return NULL;
}

int main(int count, char **words) {
  CHECK(count == 3 && (rounds = atoi(words[2])) > 0);
  plain_malloc = unhooked("malloc");
  plain_free = unhooked("free");
  // glibc sets its allocator up at the first call, with no lock. Under another allocator, the threads would race to make it.
  plain_free(plain_malloc(1));
  int threads = atoi(words[1]);
  pthread_t ids[threads];
  double medians[threads];
  for (int index = 0; index < threads; index++) pthread_create(&ids[index], NULL, measure, &medians[index]);
  for (int index = 0; index < threads; index++) pthread_join(ids[index], NULL);
  printf("%.4f\n", medians[0]);
}
