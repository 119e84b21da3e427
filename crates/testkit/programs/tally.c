// Counts the signals that reach it. At each SIGRTMIN it prints the counts of HUP, INT, USR1 and TERM, and starts again.
// usage: tally [apart]   It ends with its input. Apart, it has a process group of its own.
#include "common.h"

static const int counted[] = {SIGHUP, SIGINT, SIGUSR1, SIGTERM};
static volatile sig_atomic_t counts[4];

static void count_signal(int signal) {
  for (int index = 0; index < 4; index++) counts[index] += counted[index] == signal;
}

static void print_counts(int signal) {
  char line[] = "0 0 0 0\n";
  for (int index = 0; index < 4; index++) line[2 * index] += counts[index], counts[index] = 0;
  (void)signal, CHECK(write(1, line, 8) == 8);
}

int main(int count, char **words) {
  if (count > 1) CHECK(!strcmp(words[1], "apart") && setpgid(0, 0) == 0);
  // With all others blocked in a handler, pending signals are handled from the lowest number up.
  struct sigaction action = {.sa_handler = count_signal, .sa_flags = SA_RESTART};
  sigfillset(&action.sa_mask);
  for (int index = 0; index < 4; index++) CHECK(sigaction(counted[index], &action, NULL) == 0);
  action.sa_handler = print_counts;
  CHECK(sigaction(SIGRTMIN, &action, NULL) == 0);
  printf("truth pid %d\nready\n", getpid());
  fflush(stdout);
  getchar();
}
