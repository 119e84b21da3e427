// Locks all its memory, present and future, and then starts threads. Prints what the kernel does and does not allow.
#include "sites.h"

#define THREADS 8

static pthread_barrier_t all_started;
// When threads outnumber processors, one of them can miss every tick of a brief life.
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;

KEEP void *in_thread(void *unused) {
  pthread_barrier_wait(&all_started);
  pthread_mutex_lock(&turn);
  burn(60 * MS);
  pthread_mutex_unlock(&turn);
  return unused;
}

KEEP void while_locked(void) {
  USE(malloc(1000));
  TRUTH(1000, 1000);
}

// The kernel refuses to discard a locked page.
static int is_locked(void *page) { return madvise(page, getpagesize(), MADV_DONTNEED) != 0 && errno == EINVAL; }

static void *map(long bytes) { return mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }

int main(void) {
  void *before = map(MIB), *excess = map(16 * MIB);
  printf("with too much: %d\n", mlockall(MCL_CURRENT | MCL_FUTURE));
  CHECK(munmap(excess, 16 * MIB) == 0);
  printf("within the limit: %d\n", mlockall(MCL_CURRENT | MCL_FUTURE));

  pthread_t threads[THREADS];
  pthread_attr_t small_stack;
  CHECK(pthread_attr_init(&small_stack) == 0 && pthread_attr_setstacksize(&small_stack, MIB / 4) == 0);
  CHECK(pthread_barrier_init(&all_started, NULL, THREADS + 1) == 0);
  for (int index = 0; index < THREADS; index++) CHECK(pthread_create(&threads[index], &small_stack, in_thread, NULL) == 0);
  pthread_barrier_wait(&all_started);
  void *after = map(MIB);
  CHECK(after != MAP_FAILED);
  for (int index = 0; index < THREADS; index++) CHECK(pthread_join(threads[index], NULL) == 0);
  printf("locked: %d %d\n", is_locked(before), is_locked(after));
  printf("more is refused: %d\n", map(16 * MIB) == MAP_FAILED);
  while_locked();
}
