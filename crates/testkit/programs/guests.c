// Things that go wrong when a runtime talks to its profiler. Each case spends 0.2 s in each function that it names.
// usage: guests CASE
#include "library.h"

KEEP void work(void) { burn(200 * MS); }

// Timers' samples land inside these.
KEEP void sampling_itself(void) {
  tickscope_frame frames[64], first[64];
  long differing = 0, depth = 0;
  tickscope_prepare();
  for (long began = cpu_ns(); cpu_ns() - began < 200 * MS;)
    for (volatile int turn = 0; turn < 1000; turn++) {
      tickscope_stack stack = {.size = sizeof stack, .frames = frames, .capacity = 64};
      TRY(tickscope_sample_this_thread(0, &stack));
      if (depth == 0) depth = stack.depth, memcpy(first, frames, sizeof first);
      differing += !stack.is_whole || (long)stack.depth != depth || memcmp(first, frames, depth * sizeof *frames);
    }
  printf("differing %ld\n", differing);
}

// Each session ends while its signal is pending.
static void late_signals(void) {
  sigset_t all, before;
  sigfillset(&all), work();
  for (int turn = 0; turn < 10; turn++) {
    tickscope_session session;
    TRY(tickscope_session_start(NULL, &session));
    tickscope_register_thread(), sigprocmask(SIG_BLOCK, &all, &before), burn(6 * MS);
    TRY(tickscope_session_stop(session, NULL));
    sigprocmask(SIG_SETMASK, &before, NULL);
  }
}

KEEP void helper(void) { burn(200 * MS); }

KEEP void interpret(const char *name, void (*body)(void)) {
  tickscope_function function;
  TRY(tickscope_function_new(name, "demo.src", 1, &function));
  tickscope_shadow_stack_push(function, TICKSCOPE_HERE), body(), tickscope_shadow_stack_pop();
}
KEEP void calling_back(void) { interpret("second", helper), ({ NO_TAIL_CALL(); }); }
static void interpreter(void) { interpret("first", work), interpret("first", calling_back); }

static void moving_code(void) {
  char *page = executable_page();
  tickscope_code code = install("first", page, SPINNER);
  run_for(200, page), TRY(tickscope_code_retire(code));
  code = install("second", page, SPINNER);
  run_for(100, page), copy_code(page + 512, page, LENGTH(SPINNER)), TRY(tickscope_code_move(code, (uintptr_t)page + 512));
  run_for(100, page + 512);
}

static void odd_names(void) {
  char *page = executable_page();
  pthread_setname_np(pthread_self(), "a;\"b\"\n<i>\xe2\x82");
  install("[u8; 2]\n\"</script>", page, SPINNER), run_for(200, page);
}

int main(int count, char **words) {
  CHECK(count == 2);
  alarm(120);
  if (!strcmp(words[1], "nested-samples")) sampling_itself();
  else if (!strcmp(words[1], "late-signals")) late_signals();
  else if (!strcmp(words[1], "interpreter")) interpreter();
  else if (!strcmp(words[1], "moving-code")) moving_code();
  else if (!strcmp(words[1], "odd-names")) odd_names();
  else return 2;
}
