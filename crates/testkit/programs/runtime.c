// What a runtime's author needs beyond embedding.c.
// usage: runtime helpers|namesakes|marks|evals|exits|exits-in-handler|freed|main-ends|threads|registered-threads
#include <glob.h>

#include "library.h"

#define INLINED static inline __attribute__((always_inline))

static tickscope_function function(const char *name, uint32_t line) {
  tickscope_function made;
  TRY(tickscope_function_new(name, "demo.src", line, &made));
  return made;
}

INLINED long builtin(void) { return burn(200 * MS); }

INLINED void run_call(tickscope_function called) {
  tickscope_shadow_stack_push(called, TICKSCOPE_HERE);
  truth("builtin", builtin());
  tickscope_shadow_stack_pop();
}

KEEP void dispatch(void) { run_call(function("script", 1)), ({ NO_TAIL_CALL(); }); }

KEEP long call(tickscope_function called, long milliseconds) {
  tickscope_shadow_stack_push(called, TICKSCOPE_HERE);
  long took = burn(milliseconds * MS);
  tickscope_shadow_stack_pop();
  tickscope_function_retire(called);
  return took;
}

static void marks(void) {
  tickscope_marker collection, deoptimisation;
  tickscope_counter heap;
  TRY(tickscope_marker_new("collection", &collection));
  TRY(tickscope_marker_new("<deopt> \"x\"", &deoptimisation));
  TRY(tickscope_counter_new("heap size", &heap));
  long spans = 0;
  for (int turn = 1; turn <= 5; turn++) {
    burn(30 * MS);
    tickscope_instant(deoptimisation);
    uint64_t start = tickscope_span_begin();
    int64_t began = clock_ns(CLOCK_MONOTONIC);
    burn(20 * MS);
    spans += clock_ns(CLOCK_MONOTONIC) - began;
    tickscope_span_end(collection, start);
    tickscope_counter_set(heap, 100 * turn);
  }
  truth("spans", spans);
}

static long resident_bytes(void) {
  long pages;
  FILE *file = fopen("/proc/self/statm", "r");
  CHECK(fscanf(file, "%*d %ld", &pages) == 1);
  fclose(file);
  return pages * sysconf(_SC_PAGESIZE);
}

static void evals(void) {
  long halfway = 0;
  for (int turn = 0; turn < 1000000; turn++) {
    char name[32];
    snprintf(name, sizeof name, "eval %d", turn);
    tickscope_function_retire(function(name, 1));
    if (turn == 500000) halfway = resident_bytes();
  }
  long grown = resident_bytes() - halfway;
  truth("grown", grown > 0 ? grown : 0), truth("last", call(function("last", 1), 200));
}

BURNER(before_exit)

static void leave(int signal) { exit(signal == SIGALRM ? 7 : 1); }

// It stands for a handler that frees what other threads use, after which the exit must not be held up.
static void count_profiles(void) {
  glob_t found;
  truth("profiles", glob("out/*.tks", 0, NULL, &found) == 0 ? (long)found.gl_pathc : 0);
}

KEEP void *on_thread(void *registers) {
  if (registers) tickscope_register_thread();
  truth("on_thread", call(function("script", 1), 300));
  return NULL;
}

int main(int count, char **words) {
  CHECK(count == 2);
  tickscope_session session;
  TRY(tickscope_session_start_from_env(&session));
  if (!strcmp(words[1], "helpers")) dispatch();
  if (!strcmp(words[1], "marks")) marks();
  if (!strcmp(words[1], "evals")) evals();
  if (!strcmp(words[1], "namesakes")) {
    truth("first", call(function("(anonymous)", 1), 200)), truth("second", call(function("(anonymous)", 9), 400));
  }
  if (!strcmp(words[1], "freed")) atexit(count_profiles);
  if (!strcmp(words[1], "main-ends")) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, on_thread, words) == 0);
    pthread_exit(NULL);
  }
  if (strstr(words[1], "threads")) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, on_thread, strstr(words[1], "registered")) == 0 && pthread_join(thread, NULL) == 0);
    CHECK(setuid(getuid()) == 0);
  }
  if (!strncmp(words[1], "exits", 5)) {
    tickscope_isolate isolate;
    TRY(tickscope_isolate_new("vm", &isolate));
    TRY(tickscope_isolate_enter(isolate));
    before_exit(200);
    if (!strcmp(words[1], "exits")) exit(7);
    signal(SIGALRM, leave), ualarm(20000, 0);
    // The signal is likely to come with one of Tickscope's locks held.
    for (;;) tickscope_function_retire(function("brief", 1));
  }
}
