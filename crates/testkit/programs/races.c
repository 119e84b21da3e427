// Correct programs that race with the profiler's use of the loader and the clock.
// usage: races CASE   With -DPLUGIN=RELOCATIONS it is the library ./plugin.so.
#include "common.h"
#include <link.h>
#include <semaphore.h>
#include <setjmp.h>
#include <sys/syscall.h>

#ifdef PLUGIN

KEEP void call_back(void (*function)(void)) {
  function();
  NO_TAIL_CALL();
}

int probe_thread(void) { return pthread_kill(pthread_self(), 0); }

#ifdef REGISTERS_TABLES
void __register_frame(void *);
void announce(void *table) { __register_frame(table); }
#endif

// Many relocations keep the loader busy for milliseconds.
static int target;
int *const pointers[PLUGIN] = {[0 ... PLUGIN - 1] = &target};

#else

static pthread_mutex_t clock_lock = PTHREAD_MUTEX_INITIALIZER;
static int locks_clock;

// As libfaketime's does, it takes a lock.
int clock_gettime(clockid_t clock, struct timespec *time) {
  if (locks_clock) pthread_mutex_lock(&clock_lock);
  int result = syscall(SYS_clock_gettime, clock, time);
  if (locks_clock) pthread_mutex_unlock(&clock_lock);
  return result;
}

static void locked_clock(void) {
  locks_clock = 1;
  for (int64_t began = cpu_ns(); cpu_ns() - began < 200 * MS;) continue;
}

static void (*volatile call_back)(void (*)(void));
static volatile int may_leave;
static sem_t entering, entered, left;
static jmp_buf way_out;

static void take(sem_t *semaphore) {
  while (sem_wait(semaphore)) continue;
}

static void stay(void) {
  sem_post(&entered);
  while (!may_leave) {
    void *volatile block = malloc(32);
    free(block);
  }
  longjmp(way_out, 1);
}

static void *visit(void *unused) {
  for (;;) {
    take(&entering);
    if (!setjmp(way_out)) call_back(stay);
    sem_post(&left);
  }
  return unused;
}

// The library is unloaded while it has a frame on a stack, which is never returned to.
static void unloaded_caller(void) {
  pthread_t thread;
  CHECK(!pthread_create(&thread, NULL, visit, NULL));
  for (int64_t began = clock_ns(CLOCK_MONOTONIC); clock_ns(CLOCK_MONOTONIC) - began < 2000 * MS;) {
    void *plugin = dlopen("./plugin.so", RTLD_NOW);
    CHECK(plugin && (call_back = dlsym(plugin, "call_back")));
    may_leave = 0;
    sem_post(&entering);
    take(&entered);
    usleep(100);
    CHECK(!dlclose(plugin));
    usleep(20);
    may_leave = 1;
    take(&left);
  }
}

static void nothing(int signal) { (void)signal; }

static int is_plugin(struct dl_phdr_info *info, size_t size, void *unused) {
  (void)size, (void)unused;
  return strstr(info->dlpi_name, "plugin.so") != NULL;
}

static void *handle_once_listed(void *unused) {
  while (!dl_iterate_phdr(is_plugin, NULL)) continue;
  signal(SIGURG, nothing);
  return unused;
}

// The first handler for our signal is installed while a library is listed, but not yet relocated.
static void handler_during_load(void) {
  pthread_t thread;
  CHECK(!pthread_create(&thread, NULL, handle_once_listed, NULL));
  usleep(2000);
  void *plugin = dlopen("./plugin.so", RTLD_LAZY);
  CHECK(plugin && !pthread_join(thread, NULL));
  CHECK(((int (*)(void))dlsym(plugin, "probe_thread"))() == 0);
}

static int hold(struct dl_phdr_info *info, size_t size, void *unused) {
  (void)info, (void)size, (void)unused;
  sem_post(&entered);
  take(&left);
  return 1;
}

static void *hold_loaders_lock(void *unused) {
  dl_iterate_phdr(hold, NULL);
  return unused;
}

// The child of this fork has the loader's lock held for good.
static void handler_after_fork(void) {
  pthread_t thread;
  CHECK(!pthread_create(&thread, NULL, hold_loaders_lock, NULL));
  take(&entered);
  if (fork() == 0) {
    alarm(20);
    struct sigaction action = {.sa_handler = nothing, .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART};
    _exit(sigaction(SIGURG, &action, NULL));
  }
  int status;
  CHECK(wait(&status) > 0 && status == 0);
  sem_post(&left);
  CHECK(!pthread_join(thread, NULL));
}

static void *load_plugin(void *unused) {
  usleep(2000);
  CHECK(dlopen("./plugin.so", RTLD_LAZY));
  may_leave = 1;
  return unused;
}

// A program's `_r_debug` is a copy from its start, so the loader's own state is found as a debugger finds it.
static int has_loader_added_plugin(void) {
  ElfW(Dyn) *entry = _DYNAMIC;
  while (entry->d_tag != DT_DEBUG) entry++;
  struct r_debug *loader = (struct r_debug *)entry->d_un.d_ptr;
  for (struct link_map *library = loader->r_map; library; library = library->l_next) {
    if (strstr(library->l_name, "plugin.so")) return loader->r_state == RT_CONSISTENT;
  }
  return 0;
}

// The loader itself takes the lock on its list while it adds a library, so a child forked then can hang with no profiler.
// The agent's pass comes later, among the constructors, when the list is consistent again.
static void fork_during_load(void) {
  pthread_t thread;
  CHECK(!pthread_create(&thread, NULL, load_plugin, NULL));
  while (!may_leave) {
    if (fork() != 0) continue;
    alarm(20);
    if (has_loader_added_plugin()) dl_iterate_phdr(is_plugin, NULL);
    _exit(0);
  }
  CHECK(has_loader_added_plugin());
  for (int status; wait(&status) > 0;) CHECK(status == 0);
}

int main(int count, char **words) {
  CHECK(count == 2);
  if (!strcmp(words[1], "locked-clock")) locked_clock();
  else if (!strcmp(words[1], "unloaded-caller")) unloaded_caller();
  else if (!strcmp(words[1], "handler-during-load")) handler_during_load();
  else if (!strcmp(words[1], "handler-after-fork")) handler_after_fork();
  else if (!strcmp(words[1], "fork-during-load")) fork_during_load();
  else return 2;
}

#endif
