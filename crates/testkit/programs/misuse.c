// Every mistake gives an error with a message, or a documented result.
#include "library.h"

#define FAILS(status, words, call) CHECK((call) == (status) && (strstr(tickscope_last_error(), words) || (fputs(tickscope_last_error(), stderr), 0)))
#define INVALID(words, call) FAILS(TICKSCOPE_INVALID_ARGUMENT, words, call)
#define STALE(call) FAILS(TICKSCOPE_STALE_HANDLE, "null or has been freed", call)

static bool refuse(void *stream, const uint8_t *bytes, size_t length) { return (void)stream, (void)bytes, (void)length, false; }
static void note_first(void *name, const tickscope_symbol *symbol) { if (!*(char *)name) strcpy(name, symbol->name); }

static void sessions(void) {
  tickscope_session session = {77};
  tickscope_profile profile;
  struct { tickscope_options known; long later; } newer = {{.size = sizeof newer}, 1};
  INVALID("null", tickscope_session_start(NULL, NULL));
  INVALID("sizeof", tickscope_session_start(&(tickscope_options){0}, &session));
  CHECK(session.id == 0);
  INVALID("upgrade", tickscope_session_start(&newer.known, &session));
#define OPTIONS(...) &(tickscope_options){.size = sizeof(tickscope_options), __VA_ARGS__}
  INVALID("from 1 to 10000", tickscope_session_start(OPTIONS(.rate = 99999), &session));
  INVALID("`engine`", tickscope_session_start(OPTIONS(.engine = 9), &session));
  INVALID("`flags`", tickscope_session_start(OPTIONS(.flags = 64), &session));
  INVALID("window", tickscope_session_start(OPTIONS(.flags = TICKSCOPE_OPTION_WINDOW_PER_ISOLATE), &session));
  INVALID("`open`", tickscope_session_start(OPTIONS(.write = refuse), &session));
  FAILS(TICKSCOPE_IO, "/dev/null/x", tickscope_session_start(OPTIONS(.directory = "/dev/null/x"), &session));
  STALE(tickscope_session_pause(session));

  newer.later = 0;
  TRY(tickscope_session_start(&newer.known, &session));
  if (fork() == 0) FAILS(TICKSCOPE_FORKED, "parent", tickscope_session_snapshot(session, &profile)), _exit(0);
  int status;
  CHECK(wait(&status) > 0 && status == 0);
  STALE(tickscope_profile_free((tickscope_profile){session.id}));
  TRY(tickscope_session_stop(session, &profile));
  STALE(tickscope_session_stop(session, NULL));

  FAILS(TICKSCOPE_IO, "callback failed", tickscope_profile_export(profile, TICKSCOPE_FORMAT_PPROF, 0, refuse, NULL));
  INVALID("format", tickscope_profile_export(profile, 99, 0, refuse, NULL));
  INVALID("wall", tickscope_profile_export(profile, TICKSCOPE_FORMAT_FOLDED, TICKSCOPE_METRIC_WALL, refuse, NULL));
  INVALID("null", tickscope_profile_export(profile, 0, 0, NULL, NULL));
  INVALID("null", tickscope_profile_for_each_sample(profile, NULL, NULL));
  FAILS(TICKSCOPE_IO, "/no/such", tickscope_profile_save(profile, "/no/such/file"));
  TRY(tickscope_profile_free(profile));
  STALE(tickscope_profile_save(profile, "x"));
  FAILS(TICKSCOPE_NOT_A_RECORDING, "not a Tickscope recording", tickscope_profile_open("/proc/self/exe", &profile));
}

static void tags(void) {
  tickscope_isolate outer, inner;
  tickscope_labels labels;
  INVALID("`name`", tickscope_isolate_new(NULL, &outer));
  STALE(tickscope_isolate_enter(outer));
  TRY(tickscope_isolate_new("outer", &outer)), TRY(tickscope_isolate_new("", &inner));
  TRY(tickscope_isolate_enter(outer)), TRY(tickscope_isolate_enter(inner));
  INVALID("reverse order", tickscope_isolate_leave(outer));
  TRY(tickscope_isolate_shutdown(inner));
  STALE(tickscope_isolate_enter(inner)), STALE(tickscope_isolate_shutdown(inner));
  TRY(tickscope_isolate_leave(inner)), TRY(tickscope_isolate_leave(outer));
  INVALID("reverse order", tickscope_isolate_leave(outer));
  INVALID("`labels`", tickscope_labels_new(NULL, 1, &labels));
  INVALID("`value`", tickscope_labels_new(&(tickscope_label){"key", NULL}, 1, &labels));
  STALE(tickscope_labels_set((tickscope_labels){12345}));
}

static void code(void) {
  tickscope_code old, new;
#define CODE(...) &(tickscope_code_info){.size = sizeof(tickscope_code_info), .name = "f", __VA_ARGS__}
  INVALID("null", tickscope_code_register(NULL, &old));
  INVALID("empty", tickscope_code_register(CODE(.address = 4096), &old));
  INVALID("address space", tickscope_code_register(CODE(.address = UINT64_MAX, .length = 2), &old));
  INVALID("beyond its end", tickscope_code_register(CODE(.address = 4096, .length = 8, .prologue_offset = 9), &old));
  INVALID("`lines`", tickscope_code_register(CODE(.address = 4096, .length = 8, .line_count = 1), &old));
  tickscope_inlined crossing[] = {{{0, 4}, "a", NULL, 0}, {{2, 6}, "b", NULL, 0}};
  INVALID("nest", tickscope_code_register(CODE(.address = 4096, .length = 8, .inlined = crossing, .inlined_count = 2), &old));
  // To a program that was built with the first release's header, the fields from `frames` on are other memory.
  tickscope_code_info *shorter = CODE(.address = 4096, .length = 8, .frame_count = 1);
  INVALID("`frames`", tickscope_code_register(shorter, &old));
  shorter->size = offsetof(tickscope_code_info, frames);
  TRY(tickscope_code_register(shorter, &old));
  TRY(tickscope_code_register(CODE(.address = 4100, .length = 8), &new));
  INVALID("registered over", tickscope_code_move(old, 8192));
  TRY(tickscope_code_retire(old)), TRY(tickscope_code_move(new, 8192)), TRY(tickscope_code_retire(new));
  STALE(tickscope_code_move(new, 4096));
  INVALID("empty", tickscope_code_heap_declare(4096, 0, &(tickscope_code_heap){0}));
}

static void frames(void) {
  tickscope_frame buffer[4];
  tickscope_stack stack = {.size = sizeof stack, .frames = buffer, .capacity = 4};
  tickscope_function odd;
  tickscope_shadow_stack_pop(), tickscope_shadow_stack_set_line(1), tickscope_shadow_stack_truncate(99);
  CHECK(tickscope_shadow_stack_depth() == 0);
  TRY(tickscope_function_new("a\xff" "b", NULL, 0, &odd));
  const char *expected[] = {"a\xef\xbf\xbd" "b", "[unnamed]"};
  for (int turn = 0; turn < 2; turn++) {
    char name[256] = "";
    tickscope_shadow_stack_push(turn ? 999999 : odd, TICKSCOPE_HERE);
    TRY(tickscope_sample_this_thread(0, &stack)), TRY(tickscope_symbolize(&stack, note_first, name));
    CHECK(!strcmp(name, expected[turn]) && stack.is_truncated);
  }
  CHECK(tickscope_sample_this_thread(0, NULL) == TICKSCOPE_INVALID_ARGUMENT);
  CHECK(tickscope_sample_context(NULL, &stack) == TICKSCOPE_INVALID_ARGUMENT);
  FAILS(TICKSCOPE_THREAD_GONE, "ended", tickscope_sample_thread(0, MS, &stack));
  FAILS(TICKSCOPE_THREAD_GONE, "ended", tickscope_sample_thread(UINT64_MAX, MS, &stack));
  INVALID("sizeof", tickscope_set_simulator(&(tickscope_simulator){0}));
  CHECK(!strcmp(tickscope_status_text(-5), "unknown status"));
}

int main(void) {
  CHECK(!*tickscope_last_error());
  sessions(), tags(), code(), frames();
}
