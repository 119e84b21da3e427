// Preloaded, it gives each thread a perf timer at the rate in RATE, and a handler that does nothing: the kernel's share.
#include "common.h"
#include <linux/perf_event.h>
#include <sys/syscall.h>

static void nothing(int signal, siginfo_t *info, void *context) { (void)signal, (void)info, (void)context; }

static void arm(void) {
  // Tickscope's period, which is a little short of round.
  struct perf_event_attr attributes = {.type = PERF_TYPE_SOFTWARE, .size = sizeof attributes, .exclude_kernel = 1,
                                       .config = PERF_COUNT_SW_TASK_CLOCK, .sample_period = 983771000 / atol(getenv("RATE"))};
  int event = syscall(SYS_perf_event_open, &attributes, 0, -1, -1, PERF_FLAG_FD_CLOEXEC);
  CHECK(!fcntl(event, F_SETOWN_EX, &(struct f_owner_ex){F_OWNER_TID, gettid()}));
  CHECK(!fcntl(event, F_SETSIG, SIGURG) && !fcntl(event, F_SETFL, O_ASYNC));
}

__attribute__((constructor)) static void start(void) {
  sigaction(SIGURG, &(struct sigaction){.sa_sigaction = nothing, .sa_flags = SA_SIGINFO | SA_RESTART}, NULL), arm();
}

struct routine { void *(*function)(void *), *argument; };

static void *begin(void *given) {
  struct routine routine = *(struct routine *)given;
  return free(given), arm(), routine.function(routine.argument);
}

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*function)(void *), void *argument) {
  struct routine *routine = malloc(sizeof *routine);
  *routine = (struct routine){function, argument};
  return ((__typeof__(pthread_create) *)dlsym(RTLD_NEXT, "pthread_create"))(thread, attributes, begin, routine);
}
