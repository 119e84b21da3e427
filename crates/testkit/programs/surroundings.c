// Prints what a program can see of how it was started, after it has been sampled for a while.
#include "common.h"
#include <dirent.h>
#include <sys/resource.h>

static int entries_in(const char *path) {
  DIR *folder = opendir(path);
  int count = 0;
  while (readdir(folder)) count++;
  return closedir(folder), count;
}

static volatile sig_atomic_t caught;
static void count_signal(int signal) { (void)signal, caught++; }

int main(int count, char **words) {
  sigset_t mask;
  sigprocmask(SIG_BLOCK, NULL, &mask);
  for (int number = 1; number < 32; number++) {
    struct sigaction action;
    sigaction(number, NULL, &action);
    printf("signal %d: action %p, blocked %d\n", number, (void *)action.sa_handler, sigismember(&mask, number));
  }
  signal(SIGURG, count_signal);
  burn(100 * MS);
  raise(SIGURG);
  printf("SIGURG came %d times\n", caught);

  struct rlimit files;
  getrlimit(RLIMIT_NOFILE, &files);
  printf("limit %lu, descriptors %d, threads %d\n", files.rlim_cur, entries_in("/proc/self/fd"), entries_in("/proc/self/task"));
  for (int at = 0; at < count; at++) printf("word %s\n", words[at]);
  for (char **variable = environ; *variable; variable++)
    if (strncmp(*variable, "LD_PRELOAD=", 11) && strncmp(*variable, "TICKSCOPE_AGENT=", 16)) puts(*variable);
  for (int byte; (byte = getchar()) != EOF;) putchar(byte);
}
