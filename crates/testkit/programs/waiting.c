// Threads that work and wait. It prints wall times, and how often a sleep was cut short.
#include "common.h"
#include <poll.h>
#include <semaphore.h>

static long interruptions;
static sem_t finished;

static inline __attribute__((always_inline)) long sleep_for(long nanoseconds) {
  long began = clock_ns(CLOCK_MONOTONIC), end = began + nanoseconds;
  struct timespec until = {end / 1000000000, end % 1000000000};
  while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL) == EINTR) interruptions++;
  return clock_ns(CLOCK_MONOTONIC) - began;
}

KEEP long first_sleep(long milliseconds) { return sleep_for(milliseconds * MS); }
KEEP long second_sleep(long milliseconds) { return sleep_for(milliseconds * MS); }
KEEP long working(long milliseconds) { return burn(milliseconds * MS); }
// It takes an interruption for its end, and the program goes straight on to another sleep.
KEEP void impatient(void) { poll(NULL, 0, 20), ({ NO_TAIL_CALL(); }); }

KEEP void *idle(void *unused) {
  long began = clock_ns(CLOCK_MONOTONIC);
  while (sem_wait(&finished)) {}
  truth("idle", clock_ns(CLOCK_MONOTONIC) - began);
  return unused;
}

int main(void) {
  pthread_t thread;
  long spent[3] = {0};
  sem_init(&finished, 0, 0);
  pthread_create(&thread, NULL, idle, NULL);
  for (int turn = 0; turn < 8; turn++) {
    spent[0] += first_sleep(100);
    impatient();
    spent[1] += second_sleep(200);
    spent[2] += working(100);
  }
  truth("first_sleep", spent[0]), truth("second_sleep", spent[1]), truth("working", spent[2]), truth("interruptions", interruptions);
  sem_post(&finished), pthread_join(thread, NULL);
}
