// Single-steps a call chain, and checks the sample at every instruction against the calls and returns that it has seen.
#include "library.h"
#include <alloca.h>
#include <ucontext.h>

#define ADDRESS(frame) ((frame) & ((1UL << 62) - 1))
enum { TRAP_FLAG = 0x100, CAPACITY = 256 };

static struct { uintptr_t slot, return_address; } calls[CAPACITY];
static size_t call_count, base_depth, steps, wrong, steps_in_generated;
static tickscope_frame base[CAPACITY];
static uintptr_t last_pc, last_sp;
static volatile int stepping;
static char *page;

static void on_step(int signal, siginfo_t *info, void *context) {
  (void)signal, (void)info;
  greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
  uintptr_t pc = registers[REG_RIP], sp = registers[REG_RSP], top = *(uintptr_t *)sp;
  registers[REG_EFL] = stepping ? registers[REG_EFL] | TRAP_FLAG : registers[REG_EFL] & ~TRAP_FLAG;
  // A call pushes the address of the next instruction, and goes somewhere else.
  if (sp == last_sp - 8 && top - last_pc - 2 <= 6 && top != pc) calls[call_count].slot = sp, calls[call_count++].return_address = top;
  while (call_count && calls[call_count - 1].slot < sp) call_count--;
  last_pc = pc, last_sp = sp;

  tickscope_frame frames[CAPACITY];
  tickscope_stack stack = {.size = sizeof stack, .frames = frames, .capacity = CAPACITY};
  int right = tickscope_sample_context(context, &stack) == TICKSCOPE_OK && stack.is_whole;
  right = right && stack.depth == 1 + call_count + base_depth && ADDRESS(frames[0]) == pc;
  for (size_t at = 0; right && at < call_count; at++) right = ADDRESS(frames[call_count - at]) == calls[at].return_address - 1;
  right = right && !memcmp(frames + 1 + call_count, base, base_depth * sizeof *base);
  steps++, steps_in_generated += pc - (uintptr_t)page < 4096;
  if (!right && wrong++ < 10) dprintf(2, "wrong at %#lx (page + %ld): depth %zu for %zu\n", pc, pc - (uintptr_t)page, stack.depth, 1 + call_count + base_depth);
}

static int compare(const void *first, const void *second) { return strcmp(first, second); }

KEEP void through_libc(long number) {
  char words[4][16] = {"pear", "fig", "apple"};
  snprintf(words[3], sizeof words[3], "%.3f", number / 7.0);
  qsort(words, 4, sizeof words[0], compare);
  free(strdup(words[0]));
  clock_ns(CLOCK_MONOTONIC);
}

KEEP void tail_caller(long number) { through_libc(number + 1); }

KEEP void realigned(long size) {
  volatile char aligned[64] __attribute__((aligned(256)));
  volatile char *dynamic = alloca(size);
  aligned[0] = dynamic[0] = 0;
  tail_caller(size);
  aligned[1] = aligned[0] + dynamic[0];
}

KEEP void frameless_leaf(long rounds) { spin(rounds); }

static generated emit(size_t offset, const char *bytes, size_t length, uint32_t prologue, tickscope_offsets frameless) {
  tickscope_code_info info = {.size = sizeof info, .name = "generated", .address = (uintptr_t)page + offset, .length = length,
                              .prologue_offset = prologue, .frameless = &frameless, .frameless_count = 1};
  TRY(tickscope_code_register(&info, NULL));
  return (generated)memcpy(page + offset, bytes, length);
}

KEEP void run(void) {
  tickscope_offsets none = {0, 0};
  generated spinner = emit(0, SPINNER, 11, 0, none), caller = emit(64, CALLER, 8, 0, none);
  // Two instructions before its prologue, some locals, and `leave`.
  generated checked = emit(128, "\x48\x85\xff\x90\x55\x48\x89\xe5\x48\x83\xec\x20\xff\xd6\xc9\xc3", 16, 4, none);
  // It ends by jumping to its callee.
  generated tail = emit(192, "\x55\x48\x89\xe5\x90\x5d\x90\xff\xe6", 9, 0, (tickscope_offsets){6, 9});
  generated stub = emit(256, "\x48\xff\xcf\x75\xfb\xc3", 6, 6, none);
  // Its `ret` is the last byte of the page.
  generated at_edge = emit(4096 - 11, SPINNER, 11, 0, none);

  tickscope_stack stack = {.size = sizeof stack, .frames = base, .capacity = CAPACITY};
  TRY(tickscope_sample_this_thread(1, &stack));
  base_depth = stack.depth, stepping = 1;
  __asm__ volatile("int3" ::: "memory");
  realigned(100);
  spinner(3, NULL), stub(3, NULL), at_edge(3, NULL);
  caller(3, (void (*)(long))(void *)spinner), caller(3, (void (*)(long))(void *)stub), caller(100, realigned);
  checked(3, frameless_leaf), checked(3, (void (*)(long))(void *)spinner);
  tail(3, frameless_leaf), tail(3, (void (*)(long))(void *)stub);
  stepping = 0;
  __asm__ volatile("nop; nop" ::: "memory");
}

int main(void) {
  page = executable_page();
  tickscope_prepare();
  struct sigaction action = {.sa_sigaction = on_step, .sa_flags = SA_SIGINFO};
  sigaction(SIGTRAP, &action, NULL);
  run();
  truth("steps", steps), truth("steps_in_generated", steps_in_generated), truth("wrong", wrong);
}
