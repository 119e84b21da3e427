// A program with its own uses for signals. It prints what it sees, and works for 0.2 s. usage: signals CASE
#include "common.h"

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

static void small_stacks(void) {
  char *memory = mmap(NULL, 1 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *own = memory + 4096;
  mprotect(memory, 4096, PROT_NONE), show_stack(own);
  size_t sizes[] = {100, 1 << 19, 2048};
  for (int turn = 0; turn < 3; turn++) printf("set %d\n", sigaltstack(&(stack_t){own, 0, sizes[turn]}, NULL)), show_stack(own), burn(30 * MS);
  sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL), show_stack(own);
}

static void inherit(void) {
  sigprocmask(SIG_BLOCK, &all, NULL), execl("/proc/self/exe", "signals", "", NULL);
}

int main(int number, char **words) {
  struct { const char *name; void (*run)(void); } cases[] = {
      {"mask-in-handler", mask_in_handler}, {"no-restart", no_restart}, {"suspend", suspend}, {"wait", wait_for},
      {"cancel", cancel}, {"small-stacks", small_stacks}, {"inherit", inherit}};
  CHECK(number == 2);
  sigfillset(&all), sigdelset(&all, SIGALRM), sigdelset(&all, SIGCHLD), sigemptyset(&none), alarm(60);
  for (size_t at = 0; at < sizeof cases / sizeof *cases; at++)
    if (!strcmp(words[1], cases[at].name)) cases[at].run();
  work();
  sigset_t mask;
  sigprocmask(SIG_BLOCK, NULL, &mask), printf("caught %d, blocked %d\n", caught, sigismember(&mask, SIGURG));
}
