// A program with its own uses for signals. It prints what it sees, and works for 0.2 s. usage: signals CASE
#include "common.h"
#include <poll.h>
#include <setjmp.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>
#include <sys/time.h>

KEEP void work(void) { burn(200 * MS); }

static volatile sig_atomic_t caught;
static sigset_t all, none;
static void count(int signal) { (void)signal, caught++; }

static void handle(int signal, void (*handler)(int), int flags, const sigset_t *mask) {
  sigaction(signal, &(struct sigaction){.sa_handler = handler, .sa_flags = flags, .sa_mask = *mask}, NULL);
}

static void send_later(int signal) {
  if (fork() == 0) usleep(100000), kill(getppid(), signal), _exit(0);
}

static void save_and_restore_mask(int signal) {
  sigset_t old;
  (void)signal, sigprocmask(SIG_BLOCK, &none, &old), sigprocmask(SIG_SETMASK, &old, NULL);
}

static void mask_in_handler(void) {
  handle(SIGURG, count, 0, &none), handle(SIGUSR1, save_and_restore_mask, 0, &all);
  raise(SIGUSR1), raise(SIGURG);
}

static void no_restart(void) {
  int ends[2];
  CHECK(pipe(ends) == 0);
  handle(SIGURG, count, 0, &none), send_later(SIGURG);
  printf("read %zd\n", read(ends[0], &(char){0}, 1));
}

static void suspend(void) {
  handle(SIGURG, count, 0, &none), sigprocmask(SIG_BLOCK, &all, NULL), send_later(SIGURG);
  while (!caught) sigsuspend(&none);
  sigprocmask(SIG_SETMASK, &none, NULL);
}

static void wait_for(void) {
  int taken;
  sigprocmask(SIG_BLOCK, &all, NULL);
  for (int turn = 0; turn < 2; turn++) send_later(turn ? SIGURG : SIGUSR1), sigwait(&all, &taken), printf("took %d\n", taken);
  kill(getpid(), SIGURG);
  for (int turn = 0; turn < 5; turn++) burn(10 * MS), printf("then %d\n", sigtimedwait(&all, NULL, &(struct timespec){0, 0}));
}

static void *wait_for_good(void *unused) { return sigwait(&all, &(int){0}), unused; }

static void cancel(void) {
  pthread_t thread;
  void *result;
  sigprocmask(SIG_BLOCK, &all, NULL), pthread_create(&thread, NULL, wait_for_good, NULL), usleep(50000);
  pthread_cancel(thread), pthread_join(thread, &result), printf("cancelled %d\n", result == PTHREAD_CANCELED);
}

static void show_stack(const char *own) {
  stack_t stack;
  sigaltstack(NULL, &stack), printf("own %d, size %zu, flags %d\n", stack.ss_sp == own, stack.ss_size, stack.ss_flags);
}

// The least that the kernel accepts. qemu accepts less than aarch64's does.
#ifdef __aarch64__
#define LEAST_STACK 5120
#else
#define LEAST_STACK 2048
#endif

static void small_stacks(void) {
  char *memory = mmap(NULL, 1 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *own = memory + 4096;
  mprotect(memory, 4096, PROT_NONE), show_stack(own);
  size_t sizes[] = {100, 1 << 19, LEAST_STACK};
  for (int turn = 0; turn < 3; turn++) printf("set %d\n", sigaltstack(&(stack_t){own, 0, sizes[turn]}, NULL)), show_stack(own), burn(30 * MS);
  sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL), show_stack(own);
}

static void inherit(void) {
  sigprocmask(SIG_BLOCK, &all, NULL), execl("/proc/self/exe", "signals", "", NULL);
}

static void show(const char *when) {
  sigset_t mask, pending;
  sigprocmask(SIG_BLOCK, NULL, &mask), sigpending(&pending);
  printf("%s: caught %d, blocked %d, pending %d\n", when, caught, sigismember(&mask, SIGURG), sigismember(&pending, SIGURG));
  fflush(stdout);
}

static void block_all(void) { handle(SIGURG, count, 0, &none), sigprocmask(SIG_BLOCK, &all, NULL); }

// The work is done with both kinds of signal pending.
static void pending(void) {
  block_all(), raise(SIGURG), raise(SIGURG), kill(getpid(), SIGURG), show("sent");
  if (fork() == 0) show("child"), _exit(0);
  wait(NULL), sigprocmask(SIG_SETMASK, &none, NULL), show("unblocked");
  block_all(), raise(SIGURG), signal(SIGURG, SIG_IGN), show("ignored");
  block_all(), raise(SIGURG), kill(getpid(), SIGURG);
}

static void pending_across_exec(void) { block_all(), raise(SIGURG), execl("/proc/self/exe", "signals", "", NULL); }

static void *take_one(void *unused) {
  pthread_sigmask(SIG_SETMASK, &none, NULL);
  while (!caught) spin(1000);
  return unused;
}

static void *wait_for_one(void *unused) {
  siginfo_t info;
  while (sigwaitinfo(&all, &info) < 0) {}
  return printf("took %d, code %d, value %d\n", info.si_signo, info.si_code, info.si_value.sival_int), unused;
}

static void other_threads(void) {
  pthread_t thread;
  block_all();
  pthread_create(&thread, NULL, take_one, NULL), burn(10 * MS), kill(getpid(), SIGURG), pthread_join(thread, NULL), show("handled");
  for (int turn = 0; turn < 60; turn++) {
    pthread_create(&thread, NULL, wait_for_one, NULL), spin(turn * 20000);
    if (turn % 3 == 0) sigqueue(getpid(), SIGURG, (union sigval){.sival_int = turn});
    if (turn % 3 == 1) usleep(2000), pthread_sigqueue(thread, SIGURG, (union sigval){.sival_int = turn});
    if (turn % 3 == 2) kill(getpid(), SIGURG);
    pthread_join(thread, NULL);
  }
}

static void raise_after_work(int signal) { (void)signal, burn(12 * MS), show("in handler"), raise(SIGURG), show("raised"); }

// A signal of the profiler's is pending each time.
static void no_merging(void) {
  handle(SIGURG, count, 0, &none), handle(SIGUSR1, raise_after_work, 0, &all);
  for (int turn = 0; turn < 4; turn++) raise(SIGUSR1), show("after");
}

static void masked_waits(void) {
  struct timespec now = {0, 1000}, long_time = {50, 0};
  int events = epoll_create1(0), early = 0;
  block_all();
  raise(SIGURG), printf("ppoll %d\n", ppoll(NULL, 0, &long_time, &none)), show("ppoll");
  kill(getpid(), SIGURG), printf("pselect %d\n", pselect(0, NULL, NULL, NULL, &long_time, &none)), show("pselect");
  send_later(SIGURG), printf("epoll %d\n", epoll_pwait(events, &(struct epoll_event){0}, 1, 50000, &none)), show("epoll");
  for (int turn = 0; turn < 2000; turn++) spin(20000), early += ppoll(NULL, 0, &now, &none) != 0;
  printf("%d ended early\n", early);
}

static int poke_file;
static void poke(int signal) { (void)signal, CHECK(write(poke_file, "", 1) == 1); }

// The wait begins slowly, so that a tick often falls in it and comes along with the signal that ends it.
static void woken_waits(void) {
  static struct pollfd files[900];
  sigset_t others = all;
  int ends[2], missed = 0;
  CHECK(pipe(ends) == 0);
  for (int at = 0; at < 900; at++) files[at] = (struct pollfd){.fd = ends[0], .events = POLLIN};
  handle(SIGALRM, poke, 0, &none), sigdelset(&others, SIGALRM), sigprocmask(SIG_BLOCK, &others, NULL);
  for (int turn = 0; turn < 600; turn++) {
    struct itimerval soon = {{0, 0}, {0, 1000}};
    poke_file = ends[1], setitimer(ITIMER_REAL, &soon, NULL);
    missed += ppoll(files, 900, NULL, &none) > 0;
    CHECK(read(ends[0], &(char){0}, 1) == 1);
  }
  // On a busy machine the signal can now and then come before the wait.
  printf("waits that went on after the handler: %s\n", missed > 12 ? "many" : "hardly any");
}

static void unblocked_by_vfork_child(void) {
  sigprocmask(SIG_BLOCK, &all, NULL);
  if (vfork() == 0) sigprocmask(SIG_SETMASK, &none, NULL), execl("/proc/self/exe", "signals", "", NULL), _exit(1);
  wait(NULL);
}

static sigjmp_buf place;
static void jump_back(int signal) { count(signal), siglongjmp(place, 1); }

static void jumps(void) {
  handle(SIGURG, jump_back, 0, &none);
  if (!sigsetjmp(place, 1)) sigprocmask(SIG_BLOCK, &all, NULL), siglongjmp(place, 1);
  show("opened");
  sigprocmask(SIG_BLOCK, &all, NULL);
  if (!sigsetjmp(place, 1)) raise(SIGURG), sigsuspend(&none);
  show("closed");
}

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
static void old_calls(void) {
  struct sigaction action;
  signal(SIGURG, count), sighold(SIGURG), raise(SIGURG), show("held"), sigrelse(SIGURG), show("released");
  int mask = sigblock(~0 ^ 1 << (SIGALRM - 1));
  raise(SIGURG), show("blocked"), sigsetmask(mask), show("restored");
  sysv_signal(SIGURG, count), raise(SIGURG), raise(SIGURG), show("once");
  siginterrupt(SIGURG, 1), signal(SIGURG, count), sigaction(SIGURG, NULL, &action), printf("%d\n", action.sa_flags & SA_RESTART);
  sigignore(SIGURG), printf("%d\n", signal(SIGURG, SIG_DFL) == SIG_IGN);
}

static void signal_file(void) {
  struct signalfd_siginfo records[4];
  block_all(), raise(SIGURG);
  int file = signalfd(-1, &all, SFD_NONBLOCK);
  for (int turn = 0; turn < 6; turn++) {
    if (turn % 2) kill(getpid(), SIGURG);
    burn(12 * MS);
    ssize_t length = read(file, records, sizeof records);
    printf("read %zd, code %d\n", length, length > 0 ? records[0].ssi_code : errno);
  }
}

int main(int number, char **words) {
  struct { const char *name; void (*run)(void); } cases[] = {
      {"mask-in-handler", mask_in_handler}, {"no-restart", no_restart}, {"suspend", suspend}, {"wait", wait_for},
      {"cancel", cancel}, {"small-stacks", small_stacks}, {"inherit", inherit}, {"pending", pending},
      {"pending-across-exec", pending_across_exec}, {"other-threads", other_threads}, {"no-merging", no_merging},
      {"masked-waits", masked_waits}, {"woken-waits", woken_waits}, {"vfork", unblocked_by_vfork_child}, {"jumps", jumps},
      {"old-calls", old_calls}, {"signal-file", signal_file}};
  CHECK(number == 2);
  sigfillset(&all), sigdelset(&all, SIGALRM), sigdelset(&all, SIGCHLD), sigemptyset(&none), alarm(60);
  for (size_t at = 0; at < sizeof cases / sizeof *cases; at++)
    if (!strcmp(words[1], cases[at].name)) cases[at].run();
  work();
  show("at the end");
}
