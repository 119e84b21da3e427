// What shapes.c, whose stacks are saved, shares with capture.c, which saves them.
#pragma once
#include <signal.h>
#include <stdint.h>

// A chain of calls that begins in `outermost`. The stack is saved in `stopped`: at its first instruction, or at each one.
struct scenario {
  const char *name;
  void (*outermost)(void);
  long (*stopped)(long);
  int saves_each_instruction;
};
extern const struct scenario scenarios[];

// The true frames, root first. Each caller notes its own return address, so no unwinder has a part in them.
extern uintptr_t callers[64];
extern int caller_count;

// While a signal is handled: the trampoline that the handler returns to, and the vector registers, which no walk reads.
extern uintptr_t trampoline, vectors_start, vectors_end;

void on_illegal_instruction(int signal, siginfo_t *info, void *context);

// These are in the processor's assembly file.
void call_on_stack(void (*function)(void), void *top);
void keeps_cfa_in_register(void (*callee)(uintptr_t return_address));
void return_from_signal(void);
