// Single-steps a call chain, and checks the sample at every instruction against the calls and returns that it has seen.
// usage: stepping [plain-shapes]
#include "library.h"

#define ADDRESS(frame) ((frame) & ((1ULL << 62) - 1))
enum { CAPACITY = 256 };

static uintptr_t return_addresses[CAPACITY];
static size_t call_count, base_depth, steps, wrong, steps_in_generated;
static tickscope_frame base[CAPACITY];
static volatile int stepping;
static char *page;

static void check(void *context, uintptr_t pc) {
  tickscope_frame frames[CAPACITY];
  tickscope_stack stack = {.size = sizeof stack, .frames = frames, .capacity = CAPACITY};
  int right = tickscope_sample_context(context, &stack) == TICKSCOPE_OK && stack.is_whole;
  right = right && stack.depth == 1 + call_count + base_depth && ADDRESS(frames[0]) == pc;
  for (size_t at = 0; right && at < call_count; at++) right = ADDRESS(frames[call_count - at]) == return_addresses[at] - 1;
  right = right && !memcmp(frames + 1 + call_count, base, base_depth * sizeof *base);
  steps++, steps_in_generated += pc - (uintptr_t)page < 4096;
  if (right || wrong++ >= 10) return;
  fprintf(stderr, "wrong at %p (page + %td, check + %td): depth %zu for %zu\n", (void *)pc, (char *)pc - page, (char *)pc - (char *)check,
          stack.depth, 1 + call_count + base_depth);
}

// Each has BEGIN_STEPPING, catch_steps, and generated code of four more shapes.
#ifdef __aarch64__
#include "stepping_aarch64.h"
#else
#include "stepping_x86_64.h"
#endif

static int compare(const void *first, const void *second) { return strcmp(first, second); }

KEEP void through_libc(long number) {
  char words[4][16] = {"pear", "fig", "apple"};
  snprintf(words[3], sizeof words[3], "%.3f", number / 7.0);
  qsort(words, 4, sizeof words[0], compare);
  free(strdup(words[0]));
#ifndef _WIN32
  clock_ns(CLOCK_MONOTONIC);
#endif
}

KEEP void tail_caller(long number) { through_libc(number + 1); }

KEEP void realigned(long size) {
  volatile char aligned[64] __attribute__((aligned(256)));
  volatile char *dynamic = __builtin_alloca(size);
  aligned[0] = dynamic[0] = 0;
  tail_caller(size);
  aligned[1] = aligned[0] + dynamic[0];
}

KEEP void frameless_leaf(long rounds) { spin(rounds); }

// Its frame is too large for a packed rule on aarch64, and is probed on Windows.
KEEP void large(long rounds) {
  volatile char room[70000];
  room[0] = 0, frameless_leaf(rounds), room[1] = room[0];
}

#ifdef _WIN32
// The epilogue that LLVM makes with AVX.
void clearing_vectors(void);
__asm__(".text; .seh_proc clearing_vectors; clearing_vectors: push %rsi; .seh_pushreg %rsi; sub $32, %rsp; .seh_stackalloc 32;"
        ".seh_endprologue; nop; add $32, %rsp; pop %rsi; vzeroupper; ret; .seh_endproc");
#else
static void clearing_vectors(void) {}
#endif

#define emit(offset, bytes, ...) emit_bytes(offset, bytes, LENGTH(bytes), (tickscope_offsets){__VA_ARGS__})

static generated emit_bytes(size_t offset, const char *bytes, size_t length, tickscope_offsets frameless) {
  tickscope_code_info info = {.size = sizeof info, .name = "generated", .address = (uintptr_t)page + offset, .length = length};
  if (frameless.start == 0) info.prologue_offset = frameless.end;
  else info.frameless = &frameless, info.frameless_count = 1;
  TRY(tickscope_code_register(&info, NULL));
  return (generated)copy_code(page + offset, bytes, length);
}

static generated emit_with_layouts(size_t offset) {
  tickscope_frame_layout frames[] = {SIZED_FRAMES};
  tickscope_code_info info = {.size = sizeof info, .name = "sized", .address = (uintptr_t)page + offset, .length = LENGTH(SIZED)};
  info.frames = frames, info.frame_count = sizeof frames / sizeof *frames;
  TRY(tickscope_code_register(&info, NULL));
  return (generated)copy_code(page + offset, SIZED, LENGTH(SIZED));
}

KEEP void run(int has_odd_shapes) {
  generated spinner = emit(0, SPINNER, 0), caller = emit(64, CALLER, 0);
  generated checked = emit(128, CHECKED, CHECKED_FRAMELESS), tail = emit(256, TAIL, TAIL_FRAMELESS), stub = emit(320, STUB, STUB_FRAMELESS);
  generated sized = emit_with_layouts(384);
  // Its `ret` ends the page.
  generated at_edge = emit(4096 - LENGTH(SPINNER), SPINNER, 0);

  tickscope_stack stack = {.size = sizeof stack, .frames = base, .capacity = CAPACITY};
  TRY(tickscope_sample_this_thread(1, &stack));
  base_depth = stack.depth, stepping = 1;
  BEGIN_STEPPING();
  realigned(100), large(3), clearing_vectors();
  spinner(3, NULL), stub(3, NULL), at_edge(3, NULL);
  caller(3, (void (*)(long))(void *)spinner), caller(3, (void (*)(long))(void *)stub), caller(100, realigned);
  if (has_odd_shapes) checked(3, frameless_leaf), checked(3, (void (*)(long))(void *)spinner);
  if (has_odd_shapes) tail(3, frameless_leaf), tail(3, (void (*)(long))(void *)stub);
  sized(3, frameless_leaf), sized(3, (void (*)(long))(void *)spinner), sized(100, realigned);
  stepping = 0;
  __asm__ volatile("nop; nop" ::: "memory");
}

int main(int count, char **words) {
  page = executable_page();
  tickscope_prepare();
  catch_steps();
  run(count == 1 || strcmp(words[1], "plain-shapes"));
  truth("steps", steps), truth("steps_in_generated", steps_in_generated), truth("wrong", wrong);
}
