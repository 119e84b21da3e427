// Two functions at one address and then a move, told to whichever observers the environment switches on.
// usage: observed [trap|callbacks]
#include "library.h"

static tickscope_code put(const char *name, const char *tier, char *place, const char *bytes) {
  tickscope_code code;
  tickscope_line lines[] = {{.offset = 4, .line = 11}};
  tickscope_code_info info = {.size = sizeof info, .name = name, .address = (uintptr_t)place, .length = strlen(bytes), .tier = tier,
                              .file = "demo.src", .line = 10, .lines = lines, .line_count = 1};
  memcpy(place, bytes, info.length);
  TRY(tickscope_code_register(&info, &code));
  return code;
}

static void *open_here(void *opened, const char *path) { return ++*(int *)opened, fopen(strrchr(path, '/') + 1, "w"); }
static void close_file(void *file) { fclose(file); }
static void tell(void *prefix, const tickscope_code_event *event) { printf("%s%c%s ", (char *)prefix, "+>-"[event->what], event->name); }

KEEP void trapping(char *code) { ((generated)code)(0, NULL); NO_TAIL_CALL(); }

int main(int count, char **words) {
  char *page = executable_page();
  const char *mode = count > 1 ? words[1] : "";
  truth("pid", getpid());
  if (!strcmp(mode, "trap")) {
    TRY(tickscope_code_retire(put("gone", "", page, SPINNER)));
    put("trapped", "", page, "\x55\x48\x89\xe5\xcc\x5d\xc3"), trapping(page);
  }
  tickscope_code first = put("jit_first", "optimized", page, SPINNER);
  if (!strcmp(mode, "callbacks")) {
    tickscope_observer log, listener;
    int opened = 0;
    TRY(tickscope_set_code_log_output(open_here, write_to_file, close_file, &opened));
    TRY(tickscope_code_log_start(TICKSCOPE_CODE_LOG_PERF_MAP, NULL, &log));
    TRY(tickscope_observer_start(tell, "", &listener));
    TRY(tickscope_code_move(first, (uintptr_t)page + 64));
    TRY(tickscope_code_retire(put("f", "", page + 64, SPINNER)));
    TRY(tickscope_observer_stop(listener));
    TRY(tickscope_observer_stop(log));
    CHECK(opened == 1 && tickscope_observer_stop(log) == TICKSCOPE_STALE_HANDLE);
    return put("unheard", "", page, SPINNER), 0;
  }
  truth("jit_first", run_for(400, page));
  tickscope_code second = put("jit_second", "", page, SPINNER);
  long before = run_for(100, page);
  memcpy(page + 256, page, 16);
  TRY(tickscope_code_move(second, (uintptr_t)page + 256));
  truth("jit_second", before + run_for(200, page + 256));
}
