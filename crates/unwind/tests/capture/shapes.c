// Functions with frames of many shapes. A function that is stopped at each instruction must have no branches.
#include "shapes.h"

#include <stddef.h>
#include <ucontext.h>

#define SHAPE __attribute__((noipa, section("shapes")))

// A caller's frame is an address inside its call.
#define NOTE_CALLER() (callers[caller_count++] = (uintptr_t)__builtin_return_address(0) - 1)
// Makes a call that is no tail call.
#define CALL(call) (NOTE_CALLER(), (call), caller_count--)

#ifdef __aarch64__
#define USE_SAVED_REGISTERS() __asm__ volatile("mov x19, #19; mov x20, #20" ::: "x19", "x20")
// GCC uses x29 for nothing else, and would not save it.
#define USE_FRAME_POINTER() (void)0
#else
#define USE_SAVED_REGISTERS() __asm__ volatile("mov $3, %%ebx; mov $12, %%r12d" ::: "rbx", "r12")
#define USE_FRAME_POINTER() __asm__ volatile("mov $6, %%ebp" ::: "rbp")
#endif

// The functions that are stopped.

// On aarch64, its return address never leaves the link register.
SHAPE static long leaf(long value) {
#if defined(FRAME_POINTERS) && defined(__x86_64__)
  // GCC would give it no frame, and then nothing but a table could show its caller.
  __asm__ volatile("" ::"r"(__builtin_frame_address(0)));
#endif
  return 3 * value + 1;
}

SHAPE static long spilling_leaf(long value) {
  volatile long locals[20];
  USE_SAVED_REGISTERS();
  locals[0] = value;
  return locals[0];
}

SHAPE static long calling(long value) { return leaf(value) + value; }

SHAPE static long with_alloca(long size) {
  volatile char *bytes = __builtin_alloca(size);
  bytes[0] = 1;
  return leaf(bytes[0]) + 1;
}

// Their callers.

SHAPE static void to_leaf(void) { CALL(leaf(1)); }
SHAPE static void to_spilling_leaf(void) { CALL(spilling_leaf(1)); }
SHAPE static void to_calling(void) { CALL(calling(1)); }
SHAPE static void to_alloca(void) { CALL(with_alloca(24)); }

SHAPE static void recursive(long depth) {
  if (depth == 0) CALL(to_leaf());
  else CALL(recursive(depth - 1));
}

SHAPE static void to_recursive(void) { CALL(recursive(12)); }

// On aarch64, its frame is too large for a packed rule.
SHAPE static void large(void) {
  volatile char bytes[70000];
  bytes[0] = 1;
  CALL(to_leaf());
  bytes[1] = bytes[0];
}

SHAPE static void to_large(void) { CALL(large()); }

// The handler finds its return address in a register: on aarch64, still in the link register.
SHAPE static void illegal_leaf(void) {
#ifdef __aarch64__
  // Only the kernel may read this. Code with no table is taken to have a frame at a `udf`.
  __asm__ volatile("mrs xzr, sctlr_el1" ::: "memory");
#else
  __asm__ volatile("ud2" ::"a"(__builtin_return_address(0)) : "memory");
#endif
}

SHAPE static void to_signal(void) { CALL(illegal_leaf()); }

// Neither the interrupted instruction nor the trampoline is in a call, so their frames are their very addresses.
SHAPE void on_illegal_instruction(int signal, siginfo_t *info, void *context) {
  (void)signal, (void)info;
  mcontext_t *machine = &((ucontext_t *)context)->uc_mcontext;
#ifdef __aarch64__
  callers[caller_count++] = machine->regs[30] - 1;
  callers[caller_count++] = machine->pc;
  // They begin with a header of one word, which is kept.
  vectors_start = (uintptr_t)machine->__reserved + 8;
  vectors_end = (uintptr_t)(machine + 1);
#else
  callers[caller_count++] = machine->gregs[REG_RAX] - 1;
  callers[caller_count++] = machine->gregs[REG_RIP];
  vectors_start = (uintptr_t)machine->fpregs;
  vectors_end = machine->gregs[REG_RSP] - 128;
#endif
  callers[caller_count++] = trampoline = (uintptr_t)__builtin_return_address(0);
  to_leaf();
  caller_count -= 3;
  trampoline = vectors_start = vectors_end = 0;
#ifdef __aarch64__
  machine->pc += 4;
#else
  machine->gregs[REG_RIP] += 2;
#endif
}

// Only tables can describe the rest.
#ifndef FRAME_POINTERS
// On x86-64, its table needs expressions and a scratch register.
SHAPE static long realigned(long size) {
  volatile char aligned[1] __attribute__((aligned(64)));
  volatile char *bytes = __builtin_alloca(size);
  aligned[0] = bytes[0] = 1;
  return leaf(aligned[0]) + 1;
}

SHAPE static void to_realigned(void) { CALL(realigned(24)); }

SHAPE static void without_frame_pointer(void) {
  USE_FRAME_POINTER();
  USE_SAVED_REGISTERS();
  CALL(to_leaf());
}

// Its CFA is relative to the frame pointer, which on x86-64 its callee has used for something else.
SHAPE static void realigned_caller(long size) {
  volatile char aligned[1] __attribute__((aligned(64)));
  volatile char *bytes = __builtin_alloca(size);
  aligned[0] = bytes[0] = 1;
  CALL(without_frame_pointer());
  aligned[0] = aligned[0] + 1;
}

SHAPE static void to_realigned_caller(void) { CALL(realigned_caller(24)); }

// The assembly cannot note its own caller, so it passes its return address on.
SHAPE static void called_by_assembly(uintptr_t its_return_address) {
  callers[caller_count++] = its_return_address - 1;
  CALL(without_frame_pointer());
  caller_count--;
}

SHAPE static void to_assembly(void) { CALL(keeps_cfa_in_register(called_by_assembly)); }
#endif

const struct scenario scenarios[] = {
    {"leaf", to_leaf, leaf, 1},
    {"spilling-leaf", to_spilling_leaf, spilling_leaf, 1},
    {"calling", to_calling, calling, 1},
    {"alloca", to_alloca, with_alloca, 1},
    {"recursion", to_recursive, leaf, 0},
    {"large-frame", to_large, leaf, 0},
    {"signal", to_signal, leaf, 0},
#ifndef FRAME_POINTERS
    {"realigned", to_realigned, realigned, 1},
    {"realigned-caller", to_realigned_caller, leaf, 0},
    {"cfa-in-register", to_assembly, leaf, 0},
#endif
    {NULL, NULL, NULL, 0},
};
