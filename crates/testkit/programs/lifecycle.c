// The cost of starting things, and memory. usage: lifecycle execs COUNT | threads COUNT | resident THREADS MILLISECONDS
#include "common.h"

static void *nothing(void *unused) { return unused; }

static pthread_barrier_t barrier;
static long milliseconds;

KEEP void descend(int depth) {
  depth > 0 ? descend(depth - 1) : (void)burn(milliseconds * MS / 2);
  NO_TAIL_CALL();
}

static void *busy(void *unused) {
  for (int half = 0; half < 2; half++) pthread_barrier_wait(&barrier), descend(32), pthread_barrier_wait(&barrier);
  return pause(), unused;
}

static long resident_kib(void) {
  char text[4096] = {0};
  int file = open("/proc/self/smaps_rollup", O_RDONLY);
  CHECK(read(file, text, sizeof text - 1) > 0);
  return close(file), atol(strstr(text, "Rss:") + 4);
}

int main(int count, char **words) {
  CHECK(count >= 3);
  long number = atol(words[2]), began = clock_ns(CLOCK_MONOTONIC);
  pthread_t thread;
  if (!strcmp(words[1], "execs")) {
    for (long turn = 0; turn < number; turn++) {
      if (fork() == 0) execl("/bin/true", "true", NULL), _exit(1);
      wait(NULL);
    }
  } else if (!strcmp(words[1], "threads")) {
    for (long turn = 0; turn < number; turn++) CHECK(!pthread_create(&thread, NULL, nothing, NULL) && !pthread_join(thread, NULL));
  } else {
    milliseconds = atol(words[3]), pthread_barrier_init(&barrier, NULL, number + 1);
    for (long turn = 0; turn < number; turn++) CHECK(!pthread_create(&thread, NULL, busy, NULL));
    for (int half = 0; half < 2; half++)
      pthread_barrier_wait(&barrier), pthread_barrier_wait(&barrier), printf("%s %ld\n", half ? "end" : "middle", resident_kib());
  }
  printf("each_ns %ld\n", (clock_ns(CLOCK_MONOTONIC) - began) / number);
}
