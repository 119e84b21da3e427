// What QuickJS tells Tickscope. `build` includes this in quickjs.c, and adds five lines that use it.

static const char *JS_AtomGetStrRT(JSRuntime *runtime, char *buffer, int size, JSAtom atom);

// A function is named at its first call, and retired with its bytecode.
static tickscope_function profiled_function(JSRuntime *runtime, JSFunctionBytecode *code) {
  if (code->profiled) return code->profiled;
  char name_buffer[128], file_buffer[256];
  const char *name = code->func_name ? JS_AtomGetStrRT(runtime, name_buffer, sizeof name_buffer, code->func_name) : "(anonymous)";
  const char *file = JS_AtomGetStrRT(runtime, file_buffer, sizeof file_buffer, code->filename);
  tickscope_function_new(name, file, code->line_num, &code->profiled);
  return code->profiled;
}

typedef struct {
  uint64_t start;
  tickscope_state outer_state;
} Collection;

static Collection begin_collection(void) {
  return (Collection){tickscope_span_begin(), tickscope_state_set(TICKSCOPE_STATE_COLLECTING_GARBAGE)};
}

static void end_collection(Collection collection, JSRuntime *runtime) {
  static _Thread_local tickscope_marker marker;
  static _Thread_local tickscope_counter heap_bytes;
  if (!marker) {
    tickscope_marker_new("collection", &marker);
    tickscope_counter_new("heap bytes", &heap_bytes);
  }
  tickscope_state_set(collection.outer_state);
  tickscope_span_end(marker, collection.start);
  tickscope_counter_set(heap_bytes, runtime->malloc_state.malloc_size);
}
