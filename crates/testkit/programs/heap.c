// usage: heap forms|lifetimes|mixed|brief|relay|killed|full|stalled|paths|in-turn, or heap small PROCESSES
#include "sites.h"
#include <malloc.h>
#include <stdint.h>

static volatile size_t too_much = SIZE_MAX / 2;

// Three blocks of 1,000 bytes, of which one is freed.
#define FORM(name, expression)                                                                                        \
  KEEP void name(void) {                                                                                              \
    for (int turn = 0; turn < 3; turn++) {                                                                            \
      void *block = NULL;                                                                                             \
      errno = EDOM;                                                                                                   \
      block = kept(expression);                                                                                       \
      CHECK(block);                                                                                                   \
      if (turn == 1) free(block);                                                                                     \
      CHECK(errno == EDOM);                                                                                           \
    }                                                                                                                 \
    TRUTH(3000, 2000);                                                                                                \
  }

static void *volatile nothing;
FORM(by_malloc, malloc(1000))
FORM(by_calloc, calloc(10, 100))
FORM(by_realloc, realloc(nothing, 1000))
FORM(by_reallocarray, reallocarray(nothing, 250, 4))
FORM(by_memalign, memalign(256, 1000))
FORM(by_aligned_alloc, aligned_alloc(8, 1000))
FORM(by_posix_memalign, posix_memalign(&block, 64, 1000) ? NULL : block)
FORM(by_valloc, valloc(1000))

KEEP void *before_resizing(void) { return kept(malloc(1000)); }

KEEP void resized(void) {
  void *block = before_resizing(), *in_place = kept(realloc(block, 990));
  uintptr_t old = (uintptr_t)in_place;
  CHECK((uintptr_t)kept(realloc(in_place, 64 * MIB)) != old);
  CHECK(realloc(before_resizing(), 0) == NULL);
  TRUTH(990 + 64 * MIB, 64 * MIB);
}

KEEP void failing(void) {
  void *block = before_resizing(), *out = NULL;
  CHECK(!realloc(kept(block), too_much));
  CHECK(!reallocarray(before_resizing(), too_much, 4) && errno == ENOMEM);
  CHECK(!malloc(too_much) && !calloc(too_much, too_much) && posix_memalign(&out, 3, 8) == EINVAL);
  TRUTH(0, 0);
  heap_truth("before_resizing", 4000, 2000);
}

KEEP void empty(void) {
  for (int turn = 0; turn < 5; turn++) USE(malloc(0));
}

static pthread_key_t key;

KEEP __attribute__((constructor)) void in_constructor(void) {
  USE(malloc(111));
  TRUTH(111, 111);
}

// It asks to be called in every round, and so also after the profiler's own destructor.
KEEP void at_thread_exit(void *round) {
  USE(malloc(10));
  free(kept(malloc(20)));
  if ((long)round < 4) pthread_setspecific(key, (char *)round + 1);
  else TRUTH(120, 40);
}

KEEP void *exiting(void *unused) {
  pthread_attr_t attributes;
  CHECK(pthread_getattr_np(pthread_self(), &attributes) == 0);
  pthread_attr_destroy(&attributes);
  pthread_setspecific(key, (void *)1);
  return unused;
}

KEEP void *before_fork(void) {
  TRUTH(500, 500);
  return kept(malloc(500));
}

KEEP void in_child(void *inherited) {
  free(inherited);
  USE(malloc(500));
  free(kept(malloc(77)));
  TRUTH(577, 500);
}

static void run_threads(int count, void *(*routine)(void *)) {
  pthread_t ids[count];
  for (long index = 0; index < count; index++) CHECK(pthread_create(&ids[index], NULL, routine, (void *)index) == 0);
  for (int index = 0; index < count; index++) pthread_join(ids[index], NULL);
}

static void lifetimes(void) {
  pthread_key_create(&key, at_thread_exit);
  run_threads(1, exiting);
  void *inherited = before_fork();
  if (fork() == 0) in_child(inherited), exit(0);
  wait(NULL);
}

KEEP void small_and_huge(void) {
  for (long turn = 0; turn < 4000; turn++) {
    for (int small = 0; small < 16384; small++) free(kept(malloc(64)));
    free(kept(malloc(4 * MIB)));
  }
  TRUTH(20000 * MIB, 0);
  truth("objects", 4000 * 16385L);
}

KEEP void first_part(void) { free(kept(malloc(MIB / 2 - 65536))); }
KEEP void second_part(void) { free(kept(malloc(65536))); }

static void mixed(void) {
  small_and_huge();
  for (long turn = 0; turn < 80000; turn++) first_part(), second_part();
  heap_truth("first_part", 80000 * (MIB / 2 - 65536), 0);
  heap_truth("second_part", 80000 * 65536L, 0);
}

KEEP void *once(void *unused) { return kept(malloc(120000)), unused; }

static void *volatile slots[4096];

KEEP void *relayed(void *seed) {
  unsigned random = (long)seed + 1;
  for (int turn = 0; turn < 100000; turn++) {
    random = random * 1664525 + 1013904223;
    size_t size = 1 + (random >> 8 & 255);
    void *block = turn % 3 ? malloc(size) : memalign(32, size);
    block = __atomic_exchange_n(&slots[random >> 20], block, __ATOMIC_ACQ_REL);
    free(turn % 5 ? block : realloc(block, 2 * size));
  }
  return NULL;
}

KEEP void the_leak(void) {
  USE(malloc(12345));
  TRUTH(12345, 12345);
}

static void free_slots(void) {
  for (int index = 0; index < 4096; index++) free(slots[index]), slots[index] = NULL;
}

#define FILLING(name)                                                                                                 \
  KEEP void name(int count, long size) {                                                                              \
    for (int index = 0; index < count; index++) slots[index] = malloc(size);                                          \
  }
FILLING(early)
FILLING(late)

// The collector is stopped for longer than the profiler waits.
static void stalled(void) {
  early(4096, 100);
  usleep(200000);
  kill(getppid(), SIGSTOP);
  for (int turn = 0; turn < 200000; turn++) free(kept(malloc(8)));
  free_slots();
  kill(getppid(), SIGCONT);
  usleep(1000000);
}

// Many stacks and many blocks, with only one of them live.
KEEP void along_path(unsigned path, int depth) {
  if (depth == 0) {
    free(kept(malloc(32)));
  } else if (path & 1) {
    along_path(path >> 1, depth - 1);
    NO_TAIL_CALL();
  } else {
    along_path(path >> 1, depth - 1);
    __asm__ volatile("nop");
  }
}

static long resident_kib(void) {
  long pages = 0;
  FILE *file = fopen("/proc/self/statm", "r");
  CHECK(fscanf(file, "%*d %ld", &pages) == 1);
  fclose(file);
  return 4 * pages;
}

int main(int count, char **words) {
  const char *mode = count > 1 ? words[1] : "";
  if (!strcmp(mode, "forms")) {
    by_malloc(), by_calloc(), by_realloc(), by_reallocarray(), by_memalign(), by_aligned_alloc(), by_posix_memalign();
    by_valloc(), resized(), failing(), empty();
  } else if (!strcmp(mode, "lifetimes")) {
    lifetimes();
  } else if (!strcmp(mode, "mixed")) {
    mixed();
  } else if (!strcmp(mode, "brief")) {
    for (int batch = 0; batch < 4000; batch++) run_threads(4, once);
    heap_truth("once", 16000 * 120000L, 16000 * 120000L);
  } else if (!strcmp(mode, "relay")) {
    run_threads(4, relayed), free_slots(), the_leak();
  } else if (!strcmp(mode, "killed")) {
    early(1000, 100), free_slots(), the_leak(), raise(SIGKILL);
  } else if (!strcmp(mode, "full")) {
    early(1000, 100), free_slots(), late(50, 100);
  } else if (!strcmp(mode, "stalled")) {
    stalled(), the_leak();
  } else if (!strcmp(mode, "in-turn")) {
    // Nobody waits for these children, so each stays a zombie.
    for (int child = 0; child < 3; child++) {
      siginfo_t ending;
      pid_t pid = fork();
      if (pid == 0) early(10, MIB), usleep(150000), _exit(0);
      CHECK(waitid(P_PID, pid, &ending, WEXITED | WNOWAIT) == 0);
    }
  } else if (!strcmp(mode, "small")) {
    for (int child = 0; child < atoi(words[2]); child++) {
      if (fork() == 0) early(2000, 100), late(3000, 200), _exit(0);
      wait(NULL);
    }
  } else if (!strcmp(mode, "paths")) {
    long before = resident_kib();
    for (unsigned path = 0; path < 1000000; path++) along_path(path, 16);
    truth("growth_kib", resident_kib() - before);
  } else {
    return 2;
  }
}
