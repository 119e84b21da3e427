// Unwinds through the agent's interposers in every way, and prints each destructor that runs.
#include <new>

#include "common.h"

struct Witness {
  const char *name;
  ~Witness() { printf("destroyed %s\n", name); }
};

static void *volatile kept;
static volatile size_t too_much = SIZE_MAX / 2;

static KEEP void fail_to_allocate() {
  Witness witness{"by bad_alloc"};
  kept = operator new(too_much);
}

static void *leave(void *) {
  Witness witness{"by pthread_exit"};
  pthread_exit(nullptr);
}

// The wait is its only cancellation point, so it ends there whenever the request comes.
static void *wait_for_ever(void *) {
  Witness witness{"by cancellation"};
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, SIGUSR1);
  sigaddset(&set, SIGURG);
  pthread_sigmask(SIG_BLOCK, &set, nullptr);
  for (int signal;;) sigwait(&set, &signal);
  return nullptr;
}

extern "C" KEEP void work() { burn(100 * MS); }

int main() {
  alarm(60);
  try {
    fail_to_allocate();
  } catch (const std::bad_alloc &) {
    puts("caught");
  }
  pthread_t thread;
  void *result;
  CHECK(!pthread_create(&thread, nullptr, leave, nullptr) && !pthread_join(thread, nullptr));
  CHECK(!pthread_create(&thread, nullptr, wait_for_ever, nullptr));
  work();
  CHECK(!pthread_cancel(thread) && !pthread_join(thread, &result) && result == PTHREAD_CANCELED);
}
