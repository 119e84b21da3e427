// Runs each scenario of shapes.c, stops it with breakpoints, and prints its stacks. ../stacks/file.rs has the format.
#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include "shapes.h"

// The linker defines these.
extern char __executable_start[], etext[], __start_shapes[], __stop_shapes[], __GNU_EH_FRAME_HDR[];

uintptr_t callers[64], trampoline, vectors_start, vectors_end;
int caller_count;

// The root frame leaves ROOT_BYTES free, so that a walk which is cut short is not close enough to the top to count as whole.
enum { STACK_START = 0x100000, STACK_END = 0x120000, ROOT_BYTES = 64, LINE_BYTES = 128 };

static const struct scenario *scenario;
static uintptr_t return_address;
static int has_finished;

#ifdef __aarch64__
typedef uint32_t instruction;
static const instruction BREAKPOINT = 0xd4200000;
enum { REGISTER_COUNT = 33, SP = 31, PC = 32, RED_ZONE = 0 };

// Those bits of a return address that are not part of a 48-bit address, as Linux and qemu have it.
static const uint64_t SIGNATURE_MASK = 0x007f000000000000;

static void get_registers(mcontext_t *machine, uint64_t *registers) {
  memcpy(registers, machine->regs, sizeof machine->regs);
  registers[SP] = machine->sp;
  registers[PC] = machine->pc;
}

static uintptr_t return_address_at_entry(const uint64_t *registers) { return registers[30]; }
static int is_return(const instruction *pc) { return *pc == 0xd65f03c0; }
#else
typedef uint8_t instruction;
static const instruction BREAKPOINT = 0xcc;
enum { REGISTER_COUNT = 17, SP = 7, PC = 16, RED_ZONE = 128, TRAP_FLAG = 0x100, CALL = 0xe8, CALL_BYTES = 5 };
static const uint64_t SIGNATURE_MASK = 0;

static void get_registers(mcontext_t *machine, uint64_t *registers) {
  const int dwarf_order[] = {REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP, REG_R8,
                             REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP};
  for (int number = 0; number < REGISTER_COUNT; number++) registers[number] = machine->gregs[dwarf_order[number]];
}

static uintptr_t return_address_at_entry(const uint64_t *registers) { return *(uintptr_t *)registers[SP]; }
static int is_return(const instruction *pc) { return *pc == 0xc3; }
#endif

static instruction *breakpoint, replaced;

static void overwrite(instruction *place, instruction value) {
  *place = value;
  __builtin___clear_cache((char *)place, (char *)(place + 1));
}

static void set_breakpoint(instruction *place) {
  breakpoint = place;
  replaced = *place;
  overwrite(place, BREAKPOINT);
}

// Prints the words that hold the bytes from `start` to `end`.
static void print_memory(uintptr_t start, uintptr_t end) {
  for (uintptr_t line = start & ~7; line < end; line += LINE_BYTES) {
    printf("memory %" PRIxPTR, line);
    for (uintptr_t at = line; at < end && at < line + LINE_BYTES; at += 8) printf(" %" PRIx64, *(uint64_t *)at);
    printf("\n");
  }
}

// The stack began as zeros, so a whole line of them has never been written and is left out.
static void print_stack(uintptr_t start, uintptr_t end) {
  static const char zeros[LINE_BYTES];
  for (uintptr_t line = start; line < end; line += LINE_BYTES) {
    size_t length = end - line < LINE_BYTES ? end - line : LINE_BYTES;
    if (memcmp((void *)line, zeros, length) != 0) print_memory(line, line + length);
  }
}

static void print_case(const uint64_t *registers) {
  printf("\ncase %s+%" PRIu64 "\nregisters", scenario->name, registers[PC] - (uintptr_t)scenario->stopped);
  for (int number = 0; number < REGISTER_COUNT; number++) printf(" %" PRIx64, registers[number]);
  printf("\nframes %" PRIx64 " %" PRIxPTR, registers[PC], return_address - 1);
  for (int index = caller_count - 1; index >= 0; index--) printf(" %" PRIxPTR, callers[index]);
  printf("\n");

  uintptr_t start = registers[SP] - RED_ZONE;
  if (trampoline) {
    print_stack(start, vectors_start);
    start = vectors_end;
    // On aarch64 the trampoline is the kernel's, and is known by its code.
    if (trampoline > (uintptr_t)etext) print_memory(trampoline, trampoline + 8);
  }
  print_stack(start, STACK_END - ROOT_BYTES);
}

// It runs on a stack of its own, and so leaves the one that it saves alone.
static void on_trap(int signal, siginfo_t *info, void *context) {
  (void)signal, (void)info;
  mcontext_t *machine = &((ucontext_t *)context)->uc_mcontext;
#ifndef __aarch64__
  machine->gregs[REG_EFL] &= ~TRAP_FLAG;
  if (breakpoint) machine->gregs[REG_RIP] = (greg_t)breakpoint;
#endif
  if (breakpoint) overwrite(breakpoint, replaced);
  breakpoint = NULL;

  uint64_t registers[REGISTER_COUNT];
  get_registers(machine, registers);
  instruction *pc = (instruction *)registers[PC];
  if (registers[PC] == (uintptr_t)scenario->stopped) return_address = return_address_at_entry(registers);
  print_case(registers);

  has_finished = !scenario->saves_each_instruction || is_return(pc);
  if (has_finished) return;
  // Stop at the next instruction, and step over calls.
#ifdef __aarch64__
  set_breakpoint(pc + 1);
#else
  if (*pc == CALL) set_breakpoint(pc + CALL_BYTES);
  else machine->gregs[REG_EFL] |= TRAP_FLAG;
#endif
}

static void catch_signals(void) {
  static char signal_stack[1 << 18];
  assert(sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = sizeof signal_stack}, NULL) == 0);
  assert(sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO | SA_ONSTACK}, NULL) == 0);
#ifdef __aarch64__
  assert(sigaction(SIGILL, &(struct sigaction){.sa_sigaction = on_illegal_instruction, .sa_flags = SA_SIGINFO}, NULL) == 0);
#else
  // Only the system call takes a trampoline of our own: handler, flags, trampoline and mask.
  enum { HAS_RESTORER = 0x04000000 };
  uintptr_t action[] = {(uintptr_t)on_illegal_instruction, SA_SIGINFO | HAS_RESTORER, (uintptr_t)return_from_signal, 0};
  assert(syscall(SYS_rt_sigaction, SIGILL, action, NULL, 8) == 0);
#endif
}

static void print_program(void) {
  // The index has a header of three 32-bit words, of which the second leads to .eh_frame and the third counts its pairs.
  const int32_t *index = (const int32_t *)__GNU_EH_FRAME_HDR;
  uintptr_t index_start = (uintptr_t)index, index_end = (uintptr_t)(index + 3 + 2 * index[2]);
  uintptr_t frames_start = (uintptr_t)&index[1] + index[1], frames_end = frames_start;
  while (*(uint32_t *)frames_end != 0) frames_end += 4 + *(uint32_t *)frames_end;

  printf("# Made by ../capture/remake, with GCC %s.\n", __VERSION__);
  printf("module %" PRIxPTR " %" PRIxPTR "\n", (uintptr_t)__executable_start, (uintptr_t)etext);
  printf("eh_frame_hdr %" PRIxPTR " %" PRIxPTR "\n", index_start, index_end);
  printf("eh_frame %" PRIxPTR " %" PRIxPTR "\n", frames_start, frames_end);
  printf("stack %x %x\nsignature_mask %" PRIx64 "\n", STACK_START, STACK_END, SIGNATURE_MASK);
  assert(index_end <= frames_start);
  print_memory(index_start, frames_end);
#ifdef SAVES_CODE
  // A walk reads only code that has no table, or whose table a test hides.
  print_memory((uintptr_t)__start_shapes, (uintptr_t)__stop_shapes);
#endif
}

int main(void) {
  size_t stack_bytes = STACK_END - STACK_START;
  void *stack = mmap((void *)STACK_START, stack_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  assert(stack == (void *)STACK_START);
  uintptr_t code = (uintptr_t)__start_shapes & -getpagesize();
  assert(mprotect((void *)code, (uintptr_t)__stop_shapes - code, PROT_READ | PROT_WRITE | PROT_EXEC) == 0);
  catch_signals();

  print_program();
  for (scenario = scenarios; scenario->name; scenario++) {
    memset(stack, 0, stack_bytes);
    has_finished = 0;
    set_breakpoint((instruction *)scenario->stopped);
    call_on_stack(scenario->outermost, (void *)(STACK_END - ROOT_BYTES));
    assert(has_finished && caller_count == 0);
  }
}
