// Things that break in-process profilers. Each case prints what it sees, and works for 0.2 s. usage: hazards CASE
#include "common.h"
#include <dirent.h>
#include <grp.h>
#include <limits.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <setjmp.h>
#include <spawn.h>
#include <stdatomic.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>

KEEP void work(void) { burn(200 * MS); }

static atomic_bool done;
static char *self;

static void wait_for(pid_t child) {
  int status;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void *churn_heap(void *unused) {
  for (size_t turn = 0; !done; turn++) {
    void *volatile block = malloc(turn % 70000 + 1);
    free(block);
  }
  return unused;
}

static void beside(void *(*routine)(void *), void (*run)(void)) {
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, routine, NULL) == 0);
  run();
  done = 1;
  pthread_join(thread, NULL);
}

// As a library, it has thread-local storage, and finds another by its own RUNPATH.
#ifdef LIBRARY
static __thread long own[64];
long touch(void) { return ++own[7]; }
void *open_neighbour(void) {
  void *volatile handle = dlopen("libneighbour.so", RTLD_NOW);
  return handle;
}
#endif

static void load_often(void) {
  for (int turn = 0; turn < 400; turn++) {
    void *library = dlopen("./libhazards.so", RTLD_NOW);
    CHECK(library && ((long (*)(void))dlsym(library, "touch"))() == 1 && dlclose(library) == 0);
  }
}
static void thread_storage(void) { beside(churn_heap, load_often), work(); }

static void run_path(void) {
  printf("found %d\n", ((void *(*)(void))dlsym(dlopen("./libhazards.so", RTLD_NOW), "open_neighbour"))() != NULL), work();
}

static sigjmp_buf recovery;
static void recover(int signal) { siglongjmp(recovery, signal); }

static void fault_handler(void) {
  volatile int *page = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), faults = 0;
  signal(SIGSEGV, recover);
  while (faults < 20000) {
    if (sigsetjmp(recovery, 1)) faults++;
    else *page = 1;
  }
  signal(SIGSEGV, (void (*)(int))abort), work();
}

static void *spawn_and_work(void *unused) {
  pid_t child;
  CHECK(posix_spawn(&child, "/bin/true", NULL, NULL, (char *[]){"true", NULL}, (char *[]){NULL}) == 0);
  return wait_for(child), work(), unused;
}

// It leaves this much of its stack.
static char *stack_floor;
static void *nearly_full(void *room) {
  volatile char *rest = __builtin_alloca((char *)__builtin_frame_address(0) - stack_floor - (size_t)room);
  *rest = 1;
  if ((size_t)room > 1024) return spawn_and_work(NULL), (void *)(long)*rest;
  return work(), (void *)(long)*rest;
}

static void full_stacks(void) {
  char *memory = mmap(NULL, 1 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  pthread_attr_t attributes;
  pthread_t thread;
  mprotect(memory, 1 << 19, PROT_NONE), stack_floor = memory + (1 << 19);
  pthread_attr_init(&attributes), pthread_attr_setstack(&attributes, stack_floor, 1 << 19);
  for (size_t room = 512; room <= 4096; room *= 8)
    CHECK(pthread_create(&thread, &attributes, nearly_full, (void *)room) == 0 && pthread_join(thread, NULL) == 0);
}

static void *end_somehow(void *how) {
  spin(100000);
  if (how == (void *)1) pthread_exit(how);
  while (how == (void *)2) pthread_testcancel();
  return how;
}

static void thread_endings(void) {
  long cancelled = 0;
  for (long turn = 0; turn < 600; turn++) {
    pthread_t thread;
    void *result;
    CHECK(pthread_create(&thread, NULL, end_somehow, (void *)(turn % 3)) == 0);
    if (turn % 3 == 2) pthread_cancel(thread);
    pthread_join(thread, &result), cancelled += result == PTHREAD_CANCELED;
  }
  printf("cancelled %ld\n", cancelled), work();
}

static void fork_often(void) {
  for (int turn = 0; turn < 100; turn++) {
    void *volatile inherited = malloc(1 << 20);
    pid_t child = fork();
    if (child == 0) alarm(60), free(inherited), inherited = malloc(1 << 20), exit(0);
    wait_for(child), free(inherited);
  }
}
static void fork_storm(void) { beside(churn_heap, fork_often), work(); }

static void large_fork(void) {
  char *memory = mmap(NULL, 128 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  madvise(memory, 128 << 20, MADV_NOHUGEPAGE), memset(memory, 1, 128 << 20);
  for (int turn = 0; turn < 10; turn++) {
    pid_t child = fork();
    if (child == 0) _exit(0);
    wait_for(child);
  }
  work();
}

static void error_number(void) {
  volatile int *number = &errno;
  long changed = 0;
  for (long turn = 0; turn < 300000; turn++) {
    *number = 12345, spin(200);
    void *volatile block = malloc(turn % 50000 + 1);
    free(block), changed += *number != 12345;
  }
  printf("changed %ld\n", changed), work();
}

static void exec_chain(void) {
  int left = getenv("LEFT") ? atoi(getenv("LEFT")) : 40;
  char variable[32];
  if (left == 0) return work();
  CHECK(execl("/no/such/program", "program", NULL) == -1 && errno == ENOENT);
  sprintf(variable, "LEFT=%d", left - 1), burn(2 * MS), execle(self, self, "exec-chain", NULL, (char *[]){variable, NULL});
}

static void say_goodbye(void) { puts("goodbye"); }
static void *work_alone(void *unused) { return work(), unused; }
static void main_exits(void) { atexit(say_goodbye), pthread_create(&(pthread_t){0}, NULL, work_alone, NULL), pthread_exit(NULL); }

static void own_signal(void) {
  sigset_t set;
  int taken;
  sigemptyset(&set), sigaddset(&set, SIGTERM), sigprocmask(SIG_BLOCK, &set, NULL), kill(getpid(), SIGTERM), work();
  sigwait(&set, &taken), printf("took %d\n", taken);
}

static volatile sig_atomic_t ticks;
static void count_tick(int signal) { (void)signal, ticks++; }

static void own_timer(void) {
  signal(SIGPROF, count_tick), setitimer(ITIMER_PROF, &(struct itimerval){{0, 20000}, {0, 20000}}, NULL), work();
  long expected = clock_ns(CLOCK_PROCESS_CPUTIME_ID) / (20 * MS);
  printf("it ticked %d\n", ticks > 0 && ticks <= 2 * expected);
}

static int entries_in(const char *path) {
  DIR *folder = opendir(path);
  int count = 0;
  while (readdir(folder)) count++;
  return closedir(folder), count;
}

static void alone(void) {
  CHECK(chdir("/") == 0);
  work(), printf("threads %d, descriptors %d\n", entries_in("/proc/self/task"), entries_in("/proc/self/fd"));
}

static void *spin_briefly(void *unused) { return burn(10 * MS), unused; }

static void exhausted(void) {
  pthread_t thread;
  work();
  for (int turn = 0; turn < 3; turn++) setrlimit((int[]){RLIMIT_SIGPENDING, RLIMIT_MEMLOCK, RLIMIT_NOFILE}[turn], &(struct rlimit){0, 0});
  CHECK(pthread_create(&thread, NULL, spin_briefly, NULL) == 0 && pthread_join(thread, NULL) == 0);
  pid_t child = fork();
  if (child == 0) free(calloc(1, 1 << 22)), burn(20 * MS), _exit(0);
  wait_for(child);
}

static void in_a_shell(void) {
  char command[PATH_MAX + 32];
  snprintf(command, sizeof command, "%s alone", self), fflush(stdout);
  printf("status %d\n", system(command));
}

static void cleared_environment(void) { clearenv(), in_a_shell(), printf("still clear %d\n", !environ); }

static void dropped_privileges(void) {
  if (geteuid() == 0) CHECK(setgroups(0, NULL) == 0 && setgid(65534) == 0 && setuid(65534) == 0);
  in_a_shell();
}

// These calls get one verdict, and all others another.
static void install_filter(const int *calls, unsigned verdict, unsigned otherwise) {
  struct sock_filter filter[64] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0)}, *next = filter + 1;
  for (; *calls >= 0; calls++) {
    *next++ = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ, *calls, 0, 1);
    *next++ = (struct sock_filter)BPF_STMT(BPF_RET, verdict);
  }
  *next++ = (struct sock_filter)BPF_STMT(BPF_RET, otherwise);
  CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
  CHECK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &(struct sock_fprog){next - filter, filter}) == 0);
}

static void mild_sandbox(void) {
  install_filter((int[]){SYS_perf_event_open, SYS_process_vm_readv, SYS_timer_create, -1}, SECCOMP_RET_ERRNO | EPERM, SECCOMP_RET_ALLOW);
  install_filter((int[]){SYS_reboot, SYS_ptrace, -1}, SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_ALLOW);
  work();
}

static void killing_sandbox(void) {
  void *volatile block = malloc(20 << 20);
  signal(SIGURG, count_tick), work();
  install_filter((int[]){SYS_write, SYS_exit_group, SYS_munmap, SYS_mmap, SYS_brk, SYS_newfstatat, SYS_fstat, SYS_getrandom, SYS_madvise, -1},
                 SECCOMP_RET_ALLOW, SECCOMP_RET_KILL_PROCESS);
  free(block), block = malloc(20 << 20), spin(100000000), printf("caught %d\n", ticks);
}

static const int OURS[] = {SYS_timer_create, SYS_memfd_create, SYS_sigaltstack, -1};

static void sandboxed_children(void) {
  work(), install_filter(OURS, SECCOMP_RET_TRAP, SECCOMP_RET_ALLOW);
  fork_often(), printf("status %d\n", system("true"));
}



static void sandboxed_launches(void) {
  work();
  for (volatile int turn = 0; turn < 12; turn++) {
    pthread_t thread;
    pid_t child = turn == 0 ? vfork() : turn == 1 ? syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) : fork();
    if (child == 0) {
      if (turn > 1) pthread_create(&thread, NULL, spin_briefly, NULL);
      install_filter(OURS, SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_ALLOW);
      if (turn > 1) pthread_join(thread, NULL);
      execl("/bin/true", "true", NULL), _exit(1);
    }
    wait_for(child);
  }
}

static void strict_sandbox(void) {
  // The kernel refuses it to a process that has a filter, as in the setups without perf.
  int has_filter = prctl(PR_GET_SECCOMP) == SECCOMP_MODE_FILTER;
  work(), CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) == -has_filter), spin(100000000), syscall(SYS_exit, 3);
}

int main(int count, char **words) {
  struct { const char *name; void (*run)(void); } cases[] = {
      {"thread-storage", thread_storage}, {"run-path", run_path}, {"fault-handler", fault_handler}, {"full-stacks", full_stacks},
      {"thread-endings", thread_endings}, {"fork-storm", fork_storm}, {"large-fork", large_fork}, {"error-number", error_number},
      {"exec-chain", exec_chain}, {"main-exits", main_exits}, {"own-signal", own_signal}, {"own-timer", own_timer}, {"alone", alone},
      {"exhausted", exhausted}, {"cleared-environment", cleared_environment}, {"dropped-privileges", dropped_privileges},
      {"mild-sandbox", mild_sandbox}, {"killing-sandbox", killing_sandbox}, {"sandboxed-children", sandboxed_children},
      {"sandboxed-launches", sandboxed_launches}, {"strict-sandbox", strict_sandbox}};
  CHECK(count == 2);
  self = words[0], alarm(120);
  for (size_t at = 0; at < sizeof cases / sizeof *cases; at++)
    if (!strcmp(words[1], cases[at].name)) return cases[at].run(), 0;
  return 2;
}
