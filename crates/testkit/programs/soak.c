// Churns threads, libraries, generated code and the heap, beside sessions that start and stop. usage: soak SECONDS CYCLES
#include "library.h"
#include <stdatomic.h>

static atomic_bool done;

static void *brief(void *block) { return spin(200000), free(block), malloc(3000); }

static void *churn(void *unused) {
  char *page = executable_page(), name[32];
  void *kept[256] = {0};
  for (unsigned seed = 1, turn = 0; !done; turn++) {
    pthread_t thread;
    void **place = &kept[turn % 256], *library = dlopen("libm.so.6", RTLD_NOW);
    CHECK(library && pthread_create(&thread, NULL, brief, malloc(rand_r(&seed) % 100000)) == 0);
    sprintf(name, "function %u", turn % 1000);
    tickscope_code code = install(name, page + turn % 100 * 32, SPINNER);
    ((generated)(page + turn % 100 * 32))(500000, NULL);
    TRY(tickscope_code_retire(code));
    free(*place), pthread_join(thread, place), dlclose(library), usleep(2000);
  }
  return unused;
}

static long resident_kib(pid_t pid) {
  char path[32];
  long pages = 0;
  sprintf(path, "/proc/%d/statm", pid);
  FILE *file = fopen(path, "r");
  CHECK(file && fscanf(file, "%*d %ld", &pages) == 1);
  return fclose(file), pages * 4;
}

int main(int count, char **words) {
  CHECK(count == 3);
  long seconds = atol(words[1]), cycles = atol(words[2]), began = clock_ns(CLOCK_MONOTONIC);
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, churn, NULL) == 0);
  for (long step = 1, cycle = 0; step <= 20; step++) {
    for (; cycle < cycles * step / 20; cycle++) {
      tickscope_session session;
      TRY(tickscope_session_start(&(tickscope_options){.size = sizeof(tickscope_options), .rate = 10000}, &session));
      usleep(seconds * 500000 / cycles), TRY(tickscope_session_stop(session, NULL));
    }
    while (clock_ns(CLOCK_MONOTONIC) - began < seconds * 50 * MS * step) usleep(100000);
    printf("%ld %ld %ld\n", step, resident_kib(getpid()), resident_kib(getppid())), fflush(stdout);
  }
  done = true;
  pthread_join(thread, NULL);
}
