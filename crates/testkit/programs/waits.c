// Threads that wait in known things for known times. Each function prints its wall time.
// usage: waits states | switching | naps | queue | pool THREADS | uncontended TURNS | mutex | brief | rwlock | robust | deadlock
#include "common.h"

#include <poll.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/socket.h>

static int64_t now_ns(void) { return clock_ns(CLOCK_MONOTONIC); }

#define TIMED(name, body)                 \
  KEEP void name(void) {                  \
    int64_t began = now_ns();             \
    body;                                 \
    truth(#name, now_ns() - began);       \
  }

// No call is repeated, so any that a signal ends or cuts short fails the program.
static inline __attribute__((always_inline)) void nap(long nanoseconds) {
  CHECK(nanosleep(&(struct timespec){nanoseconds / 1000000000, nanoseconds % 1000000000}, NULL) == 0);
}

static pthread_t start(void *(*body)(void *), void *argument) {
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, body, argument) == 0);
  return thread;
}

static int sockets[2], pipe_ends[2];
static sem_t finished;
static char byte;

static void *feed(void *unused) {
  nap(400 * MS);
  CHECK(write(sockets[1], "s", 1) == 1);
  nap(400 * MS);
  CHECK(write(pipe_ends[1], "p", 1) == 1);
  return unused;
}

TIMED(on_socket, CHECK(poll(&(struct pollfd){sockets[0], POLLIN, 0}, 1, 5000) == 1))
TIMED(on_pipe, CHECK(read(pipe_ends[0], &byte, 1) == 1))
TIMED(on_timer, for (int turn = 0; turn < 80; turn++) nap(5 * MS))
TIMED(on_poll, CHECK(epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, 400) == 0))
TIMED(on_child, if (fork() == 0) (nap(400 * MS), _exit(0)); CHECK(wait(NULL) > 0))
BURNER(working)

KEEP void *idle(void *unused) {
  CHECK(sem_wait(&finished) == 0);
  NO_TAIL_CALL();
  return unused;
}

static void states(void) {
  CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0 && pipe(pipe_ends) == 0);
  start(idle, NULL);
  start(feed, NULL);
  on_socket(), on_pipe(), on_timer(), on_poll(), on_child(), working(400);
}

static void *echo(void *unused) {
  int64_t began = now_ns();
  pthread_setname_np(pthread_self(), "echo");
  for (char turn = 1; turn;) CHECK(read(sockets[1], &turn, 1) == 1 && write(sockets[1], &turn, 1) == 1);
  truth("echo", now_ns() - began);
  return unused;
}

static void switch_often(void) {
  CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0);
  pthread_t other = start(echo, NULL);
  char goes_on = 1;
  for (int64_t end = now_ns() + 1500 * MS; goes_on;) {
    goes_on = now_ns() < end;
    CHECK(write(sockets[0], &goes_on, 1) == 1 && read(sockets[0], &byte, 1) == 1);
  }
  pthread_join(other, NULL);
}

static _Atomic long total[2];

static void *napper(void *unused) {
  int64_t began = now_ns();
  pthread_setname_np(pthread_self(), "napper");
  // A life of 30 ms would keep step with the search for new threads.
  while (now_ns() < began + 27 * MS) nap(MS / 20);
  total[0] += now_ns() - began - cpu_ns();
  return unused;
}

// Each thread has only sleeps that are too brief to be read, and ends soon. The truth is their time off a processor.
static void naps(void) {
  for (int index = 0; index < 30; index++) pthread_join(start(napper, NULL), NULL);
  truth("napper", total[0]);
}

static long queued_ns(void) {
  long running = 0, queued = 0;
  FILE *file = fopen("/proc/thread-self/schedstat", "r");
  CHECK(file && fscanf(file, "%ld %ld", &running, &queued) == 2 && fclose(file) == 0);
  return queued;
}

KEEP void *crowded(void *unused) {
  long queued = queued_ns();
  burn(400 * MS);
  total[0] += queued_ns() - queued;
  return unused;
}

// No thread sleeps, so the sampler has nothing else to tell of this process.
static void queue(void) {
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  CHECK(sched_setaffinity(0, sizeof one, &one) == 0);
  pthread_t threads[] = {start(crowded, NULL), start(crowded, NULL)};
  crowded(NULL);
  for (int index = 0; index < 2; index++)
    while (pthread_tryjoin_np(threads[index], NULL) != 0) sched_yield();
  truth("queued", total[0]);
}

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER, other = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t rwlock = PTHREAD_RWLOCK_INITIALIZER;
static int is_rwlock;
static sem_t may_wait, has_waited;
static _Atomic int phase;

// It takes the lock once each time that the main thread has it, and counts its wait under the main thread's phase.
KEEP void *waiter(void *unused) {
  while (sem_wait(&may_wait) == 0) {
    int64_t began = now_ns();
    is_rwlock ? pthread_rwlock_rdlock(&rwlock) : pthread_mutex_lock(&mutex);
    total[phase] += now_ns() - began;
    is_rwlock ? pthread_rwlock_unlock(&rwlock) : pthread_mutex_unlock(&mutex);
    sem_post(&has_waited);
  }
  return unused;
}

KEEP void holds_running(long nanoseconds) {
  for (int64_t end = now_ns() + nanoseconds; now_ns() < end;) spin(1000);
}
KEEP void holds_asleep(long nanoseconds) { nap(nanoseconds), ({ NO_TAIL_CALL(); }); }
KEEP void holds_nothing(long nanoseconds) {
  for (int64_t end = now_ns() + nanoseconds; now_ns() < end;) spin(1001);
}

static void contend(int turns, int waiters, long running_ns, long asleep_ns) {
  for (int index = 0; index < waiters; index++) start(waiter, NULL);
  for (int turn = 0; turn < turns; turn++) {
    phase = asleep_ns && turn % 2;
    is_rwlock ? pthread_rwlock_wrlock(&rwlock) : pthread_mutex_lock(&mutex);
    for (int index = 0; index < waiters; index++) sem_post(&may_wait);
    phase ? holds_asleep(asleep_ns) : holds_running(running_ns);
    is_rwlock ? pthread_rwlock_unlock(&rwlock) : pthread_mutex_unlock(&mutex);
    holds_nothing(running_ns);
    for (int index = 0; index < waiters; index++) sem_wait(&has_waited);
  }
  truth("holds_running", total[0]), truth("holds_asleep", total[1]), truth("waiter", total[0] + total[1]);
}

static pthread_barrier_t both_hold_one;

KEEP void *take_both(void *first) {
  pthread_mutex_lock(first);
  pthread_barrier_wait(&both_hold_one);
  pthread_mutex_lock(first == &mutex ? &other : &mutex);
  return first;
}

KEEP void *bystander(void *unused) {
  pthread_mutex_lock(&mutex);
  return unused;
}

static void deadlock(void) {
  pthread_barrier_init(&both_hold_one, NULL, 3);
  pthread_setname_np(start(take_both, &mutex), "left");
  pthread_setname_np(start(take_both, &other), "right");
  pthread_barrier_wait(&both_hold_one);
  pthread_setname_np(start(bystander, NULL), "bystander");
  nap(100 * MS);
  puts("done"), fflush(stdout), getchar();
}

int main(int count, char **words) {
  CHECK(count > 1);
  sem_init(&finished, 0, 0), sem_init(&may_wait, 0, 0), sem_init(&has_waited, 0, 0);
  if (!strcmp(words[1], "states")) states();
  if (!strcmp(words[1], "switching")) switch_often(), states();
  if (!strcmp(words[1], "naps")) naps();
  if (!strcmp(words[1], "queue")) queue();
  if (!strcmp(words[1], "deadlock")) deadlock();
  if (!strcmp(words[1], "brief")) contend(2500, 1, MS * 2 / 5, 0);
  if (!strcmp(words[1], "robust")) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes), pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&mutex, &attributes);
  }
  is_rwlock = !strcmp(words[1], "rwlock");
  if (is_rwlock || !strcmp(words[1], "mutex") || !strcmp(words[1], "robust")) contend(6, 2, 70 * MS, 110 * MS);
  if (!strcmp(words[1], "uncontended")) {
    // With one thread, glibc would leave out the atomic instructions.
    start(idle, NULL);
    for (long left = atol(words[2]); left > 0; left--) pthread_mutex_lock(&mutex), pthread_mutex_unlock(&mutex);
  }
  if (!strcmp(words[1], "pool")) {
    for (int index = 0; index < atoi(words[2]); index++) start(idle, NULL);
    puts("done"), fflush(stdout), getchar();
  }
}
