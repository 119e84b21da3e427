// Embeds Perl as a server does: it loads a script, and then calls a sub of it again and again.
// Usage: perl_host SCRIPT
#include <EXTERN.h>
#include <perl.h>
#include <pthread.h>

static __attribute__((noinline)) void serve(PerlInterpreter *my_perl) {
  char *arguments[] = {"10000", "1", NULL};
  for (int request = 0; request < 20; request++) call_argv("outer", G_DISCARD, arguments);
}

int main(int count, char **words, char **environment) {
  // With this, Perl's key is not the first, which is what the library's unused PL_thr_key holds.
  pthread_key_t key;
  pthread_key_create(&key, NULL);
  PERL_SYS_INIT3(&count, &words, &environment);
  PerlInterpreter *my_perl = perl_alloc();
  // This names PL_thr_key, so the linker may give the program a copy of it.
  PERL_SET_CONTEXT(my_perl);
  perl_construct(my_perl);
  char *command[] = {"", words[1], "0", NULL};
  if (perl_parse(my_perl, NULL, 3, command, NULL) || perl_run(my_perl)) return 1;
  serve(my_perl);
  perl_destruct(my_perl);
  perl_free(my_perl);
  PERL_SYS_TERM();
}
