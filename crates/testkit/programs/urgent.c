// Sends SIGURG to a busy thread, one at a time as Go does, and waits for each to be handled.
#include <semaphore.h>

#include "common.h"

#define SIGNALS 20000

static sem_t handled;
static _Atomic int arrived, done;

static void on_signal(int signal) {
  (void)signal;
  arrived++;
  sem_post(&handled);
}

static KEEP void *work(void *unused) {
  while (!done) spin(ROUNDS);
  burn(50 * MS);
  return unused;
}

int main(void) {
  pthread_t worker;
  CHECK(!sem_init(&handled, 0, 0) && signal(SIGURG, on_signal) != SIG_ERR);
  CHECK(!pthread_create(&worker, NULL, work, NULL));
  // On a busy machine each can take a time slice.
  int sent = 0;
  for (int64_t began = clock_ns(CLOCK_MONOTONIC); sent < SIGNALS && clock_ns(CLOCK_MONOTONIC) - began < 2000 * MS; sent++) {
    CHECK(!pthread_kill(worker, SIGURG));
    struct timespec limit = {time(NULL) + 10, 0};
    while (sem_timedwait(&handled, &limit)) CHECK(errno == EINTR);
  }
  done = 1;
  CHECK(!pthread_join(worker, NULL) && arrived == sent);
  puts("finished");
}
