// A process to attach to. It runs each case that a line of its input names, and then prints "done".
// The cases `stuck` and `sensitive` leave threads running. At the end of its input it prints what went wrong in those.
#include "common.h"

#include <alloca.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/uio.h>

static atomic_long failures, sent, received, started;
static atomic_int is_ending;
static int pipe_ends[2], socket_ends[2];

#define EXPECT(condition) \
  ((condition) ? (void)0 : (void)(++failures < 10 && fprintf(stderr, "line %d: %s (%s)\n", __LINE__, #condition, strerror(errno))))

static pthread_t start(void *(*function)(void *), void *argument) {
  pthread_t thread;
  CHECK(!pthread_create(&thread, NULL, function, argument));
  return thread;
}

static void nap(long nanoseconds) {
  struct timespec time = {nanoseconds / 1000000000, nanoseconds % 1000000000};
  nanosleep(&time, NULL);
}

// Calls `function` under frames of 1 KiB each.
static KEEP void descend(int depth, void (*function)(void)) {
  volatile char room[1024];
  room[0] = 0;
  if (depth > 1) descend(depth - 1, function);
  else function();
  room[1] = room[0];
}

BURNER(in_thread)
BURNER(in_child)
BURNER(at_the_bottom)
BURNER(in_user)

static void *late_thread(void *unused) {
  in_thread(300);
  return unused;
}

static void late(void) {
  pthread_join(start(late_thread, NULL), NULL);
  pid_t child = fork();
  if (!child) in_child(300), _exit(0);
  CHECK(waitpid(child, NULL, 0) == child);
}

static long bottom_ms;

static void bottom(void) {
  at_the_bottom(bottom_ms);
  NO_TAIL_CALL();
}

static KEEP void in_kernel(long milliseconds) {
  static char buffer[1 << 20];
  int zeros = open("/dev/zero", O_RDONLY);
  int64_t began = cpu_ns();
  while (cpu_ns() - began < milliseconds * MS) EXPECT(read(zeros, buffer, sizeof buffer) == sizeof buffer);
  truth("in_kernel", cpu_ns() - began);
  close(zeros);
}

#define NAPPER(name, times, nanoseconds) \
  static KEEP void name(void) { \
    int64_t began = clock_ns(CLOCK_MONOTONIC); \
    for (int count = 0; count < times; count++) nap(nanoseconds); \
    truth(#name, clock_ns(CLOCK_MONOTONIC) - began); \
  }
NAPPER(one_long_sleep, 1, 400 * MS)
NAPPER(many_sleeps, 80, 5 * MS)

static KEEP void computing(void) {
  truth("computing", burn(400 * MS));
}

static KEEP void *idle(void *unused) {
  prctl(PR_SET_NAME, "idle");
  started++;
  for (;;) pause();
  return unused;
}

// Leaves its frames behind on the stack, where the next function's variables will be.
static KEEP void finished_long_ago(int depth) {
  if (depth) finished_long_ago(depth - 1);
  NO_TAIL_CALL();
}

static KEEP void await_input(size_t size) {
  char untouched[512], *buffer = alloca(size);
  __asm__ volatile("" : : "r"(untouched), "r"(buffer) : "memory");
  started++;
  CHECK(read(pipe_ends[0], buffer, 1) == 1);
}

static KEEP void *reading(void *unused) {
  prctl(PR_SET_NAME, "reader");
  finished_long_ago(30);
  await_input(64);
  return unused;
}

static KEEP void *spinning(void *unused) {
  prctl(PR_SET_NAME, "spinner");
  started++;
  for (;;) spin(ROUNDS);
  return unused;
}

static void stuck(int idle_threads) {
  CHECK(!pipe(pipe_ends));
  start(reading, NULL);
  for (int count = 0; count < idle_threads; count++) start(idle, NULL);
  start(spinning, NULL);
  while (started < idle_threads + 2) nap(MS);
  nap(20 * MS);
}

// Each of these runs under a stack that is too deep for perf's copy, so that its thread is stopped for samples.
static void polling(void) {
  struct epoll_event event;
  int poller = epoll_create1(0);
  for (long round = 0; !is_ending; round++) {
    spin(ROUNDS / 8);
    int timeout = round % 64 == 63 ? 30 : round % 2;
    int64_t began = clock_ns(CLOCK_MONOTONIC);
    EXPECT(epoll_wait(poller, &event, 1, timeout) == 0);
    EXPECT(clock_ns(CLOCK_MONOTONIC) - began >= (timeout - 1) * MS);
  }
}

static void writing(void) {
  static uint32_t block[1 << 18];
  for (uint32_t next = 0, round = 0; !is_ending; round++) {
    for (size_t index = 0; index < 1 << 18; index++) block[index] = next++;
    struct iovec parts[] = {{block, 100000}, {(char *)block + 100000, sizeof block - 100000}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
    int end = socket_ends[0];
    ssize_t count = round % 4 == 0   ? write(end, block, sizeof block)
                    : round % 4 == 1 ? writev(end, parts, 2)
                    : round % 4 == 2 ? send(end, block, sizeof block, 0)
                                     : sendmsg(end, &message, 0);
    EXPECT(count == sizeof block);
    nap(2 * MS);
  }
  close(socket_ends[0]);
}

static void checking(void) {
  static uint32_t block[1 << 18];
  struct msghdr message = {.msg_iov = &(struct iovec){block, sizeof block}, .msg_iovlen = 1};
  for (uint32_t next = 0, round = 0;; round++) {
    int end = socket_ends[1];
    ssize_t count = round % 2 ? recv(end, block, sizeof block, MSG_WAITALL) : recvmsg(end, &message, MSG_WAITALL);
    if (!count) return;
    EXPECT(count == sizeof block);
    size_t same = 0;
    while (same < 1 << 18 && block[same] == next + same) same++;
    EXPECT(same == 1 << 18);
    next += 1 << 18;
  }
}

static void count_signal(int signal) {
  (void)signal;
  received++;
}

static void taking_signals(void) {
  while (!is_ending || received < sent) spin(ROUNDS / 8), nap(MS / 4);
}

static pthread_t sensitive_threads[5];

static void sending_signals(void) {
  while (!is_ending) {
    sent++;
    EXPECT(!pthread_kill(sensitive_threads[0], SIGRTMIN));
    // The kernel throws this one away, but not for a thread that is traced.
    for (int index = 1; index < 4; index++) pthread_kill(sensitive_threads[index], SIGCHLD);
    nap(7 * MS);
  }
}

static void (*const sensitive_work[])(void) = {taking_signals, polling, writing, checking, sending_signals};

static void *deeply(void *index) {
  descend(64, sensitive_work[(size_t)index]);
  return NULL;
}

static void sensitive(void) {
  signal(SIGRTMIN, count_signal);
  CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, socket_ends));
  for (size_t index = 0; index < 5; index++) sensitive_threads[index] = start(deeply, (void *)index);
}

static void *read_some_and_close(void *unused) {
  char some[4096];
  CHECK(read(pipe_ends[0], some, sizeof some) > 0);
  nap(20 * MS);
  close(pipe_ends[0]);
  return unused;
}

static void *wait_for_any_signal(void *unused) {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, NULL);
  burn(5 * MS);
  EXPECT(sigtimedwait(&all, NULL, &(struct timespec){0, 10 * MS}) == -1 && errno == EAGAIN);
  return unused;
}

// It is stopped for samples by the time that it does each of these.
static void odd_calls(void) {
  static char block[1 << 20];
  burn(50 * MS);
  signal(SIGPIPE, SIG_IGN);
  CHECK(!pipe(pipe_ends));
  pthread_t reader = start(read_some_and_close, NULL);
  ssize_t count = write(pipe_ends[1], block, sizeof block);
  EXPECT(count > 0 && count < (ssize_t)sizeof block);
  pthread_join(reader, NULL);
  pthread_join(start(wait_for_any_signal, NULL), NULL);
}

static void *run_for_ever(void *unused) {
  for (;;) spin(ROUNDS), nap(MS);
  return unused;
}

// Runs itself again while it has many threads, that many times.
static void exec_among_threads(int left) {
  char argument[16];
  snprintf(argument, sizeof argument, "%d", left - 1);
  for (int count = 0; count < 30; count++) start(run_for_ever, NULL);
  nap(left * 3 * MS);
  CHECK(!execl("/proc/self/exe", "attached", argument, NULL));
}

int main(int count, char **arguments) {
  if (count > 1 && atoi(arguments[1])) exec_among_threads(atoi(arguments[1]));
  if (count > 1) puts("done"), fflush(stdout);
  // With Yama, only an ancestor may otherwise look.
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  char line[64];
  while (fgets(line, sizeof line, stdin)) {
    if (!strcmp(line, "late\n")) late();
    if (!strcmp(line, "deep\n")) bottom_ms = 500, descend(500, bottom);
    // Stops for so deep a stack can be 20 ms apart, so a test that compares times needs more of them.
    if (!strcmp(line, "long-deep\n")) bottom_ms = 2000, descend(500, bottom);
    if (!strcmp(line, "kernel\n")) in_kernel(400), in_user(400);
    if (!strcmp(line, "sleeps\n")) one_long_sleep(), computing(), many_sleeps();
    if (!strcmp(line, "stuck\n")) stuck(12);
    if (!strcmp(line, "crowd\n")) stuck(1000);
    if (!strcmp(line, "sensitive\n")) sensitive();
    if (!strcmp(line, "odd\n")) descend(64, odd_calls);
    if (!strcmp(line, "exec\n")) exec_among_threads(12);
    puts("done");
    fflush(stdout);
  }
  is_ending = 1;
  for (int index = 4; sent && index >= 0; index--) pthread_join(sensitive_threads[index], NULL);
  printf("%ld failures, %ld signals lost\n", (long)failures, sent - received);
  return 0;
}
