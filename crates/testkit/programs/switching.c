// Passes a byte back and forth on one processor, as a busy server and its client do.
// usage: switching threads|processes|phases ROUNDS
#include "common.h"
#include <sched.h>
#include <sys/socket.h>

static int ends[2];

KEEP static void *answer(void *unused) {
  char byte;
  while (read(ends[1], &byte, 1) == 1) {
    spin(2000);
    CHECK(write(ends[1], &byte, 1) == 1);
  }
  return unused;
}

KEEP static void ask(long rounds) {
  int64_t began = cpu_ns();
  for (char byte = 0; rounds > 0; rounds--) {
    spin(2000);
    CHECK(write(ends[0], &byte, 1) == 1 && read(ends[0], &byte, 1) == 1);
  }
  truth("ask", cpu_ns() - began);
}

BURNER(calm_before)
BURNER(calm_after)

int main(int count, char **words) {
  CHECK(count == 3 && !socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
  cpu_set_t one = {0};
  CPU_SET(sched_getcpu(), &one);
  CHECK(!sched_setaffinity(0, sizeof one, &one));
  int in_processes = !strcmp(words[1], "processes"), in_phases = !strcmp(words[1], "phases");
  pthread_t thread;
  if (!in_processes) {
    CHECK(!pthread_create(&thread, NULL, answer, NULL));
  } else if (fork() == 0) {
    answer(NULL);
    return 0;
  }
  if (in_phases) calm_before(600);
  ask(atol(words[2]));
  if (in_phases) calm_after(600);
  CHECK(!shutdown(ends[0], SHUT_WR));
  CHECK(in_processes ? wait(NULL) > 0 : !pthread_join(thread, NULL));
}
