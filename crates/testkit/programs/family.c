// Each kind of descendant works in a function of its own. usage: family [daemon]
#include "common.h"
#include <spawn.h>
#include <threads.h>

BURNER(in_parent)
BURNER(in_fork)
BURNER(in_exec)
BURNER(in_spawn)
BURNER(in_vfork)
BURNER(in_c11_thread)
BURNER(in_blocking_thread)
BURNER(after_failed_exec)
BURNER(in_daemon)

static int c11_thread(void *unused) { return (void)unused, in_c11_thread(300), 0; }

static void *blocking_thread(void *unused) {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, NULL);
  pthread_setname_np(pthread_self(), "blocker");
  return in_blocking_thread(300), unused;
}

static void wait_for(pid_t child) {
  int status;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
}

int main(int count, char **words) {
  const char *role = count > 1 ? words[1] : "";
  pid_t child;
  if (!strcmp(role, "exec")) return CHECK(!environ[0]), in_exec(300), 0;
  if (!strcmp(role, "spawn")) return in_spawn(300), 0;
  if (!strcmp(role, "vfork")) return in_vfork(300), 0;
  if (!strcmp(role, "daemon")) return CHECK(daemon(0, 1) == 0), usleep(300000), in_daemon(300), 0;

  in_parent(300);
  if ((child = fork()) == 0) in_fork(300), _exit(0);
  wait_for(child);
  if ((child = fork()) == 0) execle(words[0], "family", "exec", NULL, (char *[]){NULL}), _exit(1);
  wait_for(child);
  CHECK(posix_spawn(&child, words[0], NULL, NULL, (char *[]){"family", "spawn", NULL}, environ) == 0);
  wait_for(child);
  if ((child = vfork()) == 0) execl(words[0], "family", "vfork", NULL), _exit(1);
  wait_for(child);
  CHECK(execl("/no/such/program", "program", NULL) == -1 && errno == ENOENT);
  after_failed_exec(300);

  thrd_t first;
  pthread_t second;
  CHECK(thrd_create(&first, c11_thread, NULL) == thrd_success && pthread_create(&second, NULL, blocking_thread, NULL) == 0);
  thrd_join(first, NULL);
  pthread_join(second, NULL);
}
