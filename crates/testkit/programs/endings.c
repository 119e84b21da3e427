// Works, and then ends as told. usage: endings HOW
#include "common.h"
#include <sys/resource.h>

BURNER(work)
BURNER(afterwards)

static volatile sig_atomic_t caught;
static void count_signal(int signal) { (void)signal, caught++; }

int main(int count, char **words) {
  CHECK(count == 2);
  const char *how = words[1];
  setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
  if (!strcmp(how, "catch")) signal(SIGINT, count_signal);
  work(400);
  if (!strcmp(how, "exit")) exit(3);
  if (!strcmp(how, "_exit")) _exit(4);
  if (!strcmp(how, "abort")) abort();
  if (!strcmp(how, "crash")) *(volatile int *)mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) = 1;
  if (!strcmp(how, "kill")) raise(SIGKILL);
  // The rest wait for their input to end.
  printf("truth pid %d\nready\n", getpid());
  fflush(stdout);
  getchar();
  afterwards(400);
  truth("caught", caught);
}
