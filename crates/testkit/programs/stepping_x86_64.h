// Single-stepping by the trap flag, for stepping.c.
#pragma once

// Two instructions before its prologue, some locals, and `leave`.
#define CHECKED "\x48\x85\xff\x90\x55\x48\x89\xe5\x48\x83\xec\x20\xff" CALL_SECOND "\xc9\xc3"
#define CHECKED_FRAMELESS 0, 4
// It ends by jumping to its callee.
#define TAIL "\x55\x48\x89\xe5\x90\x5d\x90\xff" JUMP_TO_SECOND
#define TAIL_FRAMELESS 6, 9
#define STUB DECREMENT_FIRST "\x75\xfb\xc3"
#define STUB_FRAMELESS 0, 6
// It has no frame pointer, and uses that register for a number:
// push rbx; push rbp; mov ebp, 7; sub rsp, 40; call; add rsp, 40; pop rbp; pop rbx; ret
#define SIZED "\x53\x55\xbd\x07\x00\x00\x00\x48\x83\xec\x28\xff" CALL_SECOND "\x48\x83\xc4\x28\x5d\x5b\xc3"
#define SIZED_FRAMES {1, 8, 0, 0}, {2, 16, 16, 0}, {11, 56, 16, 0}, {17, 16, 16, 0}, {18, 8, 0, 0}, {19, 0, 0, 0}
#define BEGIN_STEPPING() __asm__ volatile("int3" ::: "memory")

// Returns the flags to go on with.
static uint64_t step(void *context, uintptr_t pc, uintptr_t sp, uint64_t flags) {
  enum { TRAP_FLAG = 0x100 };
  static uintptr_t slots[CAPACITY], last_pc, last_sp;
  uintptr_t top = *(uintptr_t *)sp;
  // A call pushes the address of the next instruction, and goes somewhere else.
  if (sp == last_sp - 8 && top - last_pc - 2 <= 6 && top != pc) slots[call_count] = sp, return_addresses[call_count++] = top;
  while (call_count && slots[call_count - 1] < sp) call_count--;
  last_pc = pc, last_sp = sp;
  check(context, pc);
  return stepping ? flags | TRAP_FLAG : flags & ~TRAP_FLAG;
}

#ifdef _WIN32
#define CALL_SECOND "\xd2"
#define JUMP_TO_SECOND "\xe2"
#define DECREMENT_FIRST "\x90\xff\xc9"

static LONG WINAPI on_step(EXCEPTION_POINTERS *exception) {
  CONTEXT *at = exception->ContextRecord;
  DWORD code = exception->ExceptionRecord->ExceptionCode;
  CHECK(code == EXCEPTION_BREAKPOINT || code == EXCEPTION_SINGLE_STEP);
  at->Rip += code == EXCEPTION_BREAKPOINT;
  at->EFlags = step(at, at->Rip, at->Rsp, at->EFlags);
  return EXCEPTION_CONTINUE_EXECUTION;
}

static void catch_steps(void) { AddVectoredExceptionHandler(1, on_step); }
#else
#include <ucontext.h>
#define CALL_SECOND "\xd6"
#define JUMP_TO_SECOND "\xe6"
#define DECREMENT_FIRST "\x48\xff\xcf"

static void on_step(int signal, siginfo_t *info, void *context) {
  (void)signal, (void)info;
  greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
  registers[REG_EFL] = step(context, registers[REG_RIP], registers[REG_RSP], registers[REG_EFL]);
}

static void catch_steps(void) { sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_step, .sa_flags = SA_SIGINFO}, NULL); }
#endif
