// A runtime that says all that it can. usage: embedding [own-session|many|fork]
#include "library.h"
#ifndef _WIN32
#include <ucontext.h>
#endif

static tickscope_function script, helper;

KEEP void native_helper(long rounds) { spin(rounds); }

KEEP void interpret(char *caller) {
  tickscope_shadow_stack_push(script, TICKSCOPE_HERE);
  tickscope_shadow_stack_set_line(12);
  int64_t began = cpu_ns();
  while (cpu_ns() - began < 300 * MS) ((generated)caller)(5 * ROUNDS, native_helper);
  truth("script", cpu_ns() - began);
  tickscope_shadow_stack_pop();
}

static bool one_frame(void *data, size_t *cursor, tickscope_interpreter_frame *frame) {
  frame->function = *(tickscope_function *)data;
  return (*cursor)++ == 0;
}

KEEP void on_fiber(void) {
  tickscope_set_walker(one_frame, &helper, TICKSCOPE_HERE);
  truth("walked", burn(300 * MS));
  tickscope_set_walker(NULL, NULL, NULL);
}

#ifdef _WIN32
static void WINAPI begin_fiber(void *caller) { on_fiber(), SwitchToFiber(caller); }
static void run_fiber(void) { SwitchToFiber(CreateFiber(1 << 16, begin_fiber, ConvertThreadToFiber(NULL))); }
#else
static void run_fiber(void) {
  static char stack[1 << 16];
  ucontext_t here, fiber;
  memset(stack, 0x5a, sizeof stack);
  getcontext(&fiber);
  fiber.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack}, fiber.uc_link = &here;
  makecontext(&fiber, on_fiber, 0);
  tickscope_set_stack(stack, sizeof stack);
  swapcontext(&here, &fiber);
  tickscope_set_stack(NULL, 0);
}
#endif

BURNER(sweep)
BURNER(outside)

int main(int count, char **words) {
  const char *mode = count > 1 ? words[1] : "";
  char *page = executable_page();
  tickscope_session session = {0};
  tickscope_isolate first, second;
  tickscope_labels tenant;
  tickscope_code_heap heap;
  TRY(tickscope_function_new("script", "demo.src", 10, &script));
  TRY(tickscope_function_new("walked", "demo.src", 20, &helper));
  TRY(tickscope_code_heap_declare((uintptr_t)page, 4096, &heap));
  install("stub", page + 1024, CALLER);
  tickscope_code code = install("early", page, SPINNER);
  TRY(tickscope_isolate_new("first", &first));
  TRY(tickscope_labels_new(&(tickscope_label){"tenant", "acme"}, 1, &tenant));
#ifndef _WIN32
  if (!strcmp(mode, "fork") && fork()) return wait(NULL), 0;
#endif
  if (!strcmp(mode, "own-session")) TRY(tickscope_session_start(NULL, &session));
  else TRY(tickscope_session_start_from_env(&session));
  for (int turn = 0; !strcmp(mode, "many") && turn < 300000; turn++) TRY(tickscope_code_retire(install("passing", page + 2048, SPINNER)));

  TRY(tickscope_isolate_enter(first));
  tickscope_state_set(TICKSCOPE_STATE_RUNNING);
  truth("early", run_for(300, page));
  TRY(tickscope_code_retire(code));
  truth("unclaimed", run_for(300, page));
  code = install("late", page, SPINNER);
  long late = run_for(150, page);
  copy_code(page + 512, page, LENGTH(SPINNER));
  TRY(tickscope_code_move(code, (uintptr_t)page + 512));
  truth("late", late + run_for(150, page + 512));
  TRY(tickscope_isolate_leave(first));
  // Shutting down can write a profile, and reading its symbols takes this thread's time.
  tickscope_state_set(TICKSCOPE_STATE_NONE);
  TRY(tickscope_isolate_shutdown(first));
  tickscope_state_set(TICKSCOPE_STATE_RUNNING);

  TRY(tickscope_isolate_new("../second one", &second));
  TRY(tickscope_isolate_enter(second));
  TRY(tickscope_labels_set(tenant));
  interpret(page + 1024);
  TRY(tickscope_labels_set((tickscope_labels){0}));
  run_fiber();
  tickscope_shadow_stack_push(script, TICKSCOPE_HERE);
  tickscope_state_set(TICKSCOPE_STATE_COLLECTING_GARBAGE | TICKSCOPE_STATE_UNSAFE_TO_WALK);
  ((generated)(page + 1024))(300, sweep);
  tickscope_state_set(TICKSCOPE_STATE_NONE);
  tickscope_shadow_stack_pop();
  TRY(tickscope_isolate_leave(second));
  outside(300);

  tickscope_profile profile;
  if (session.id) TRY(tickscope_session_stop(session, &profile)), TRY(tickscope_profile_save(profile, "own.tks"));
}
