// x86-64 assembly with no unwind table, under callers that can be built with or without tables and frame pointers.
// Each function counts down, and then calls back if it is given a function.
#include "common.h"

#define FUNCTION(name, before, after) \
  ".globl " #name "\n.type " #name ", @function\n" #name ":\n" before "\n" \
  "1: dec %rdi; jnz 1b; test %rsi, %rsi; jz 2f; call *%rsi\n2: " after "; ret\n.size " #name ", . - " #name "\n"

__asm__(".text\n"
  FUNCTION(plain, "", "")
  FUNCTION(pushes, "push %rbx; push %r12; sub $40, %rsp", "add $40, %rsp; pop %r12; pop %rbx")
  FUNCTION(clobbers, "push %rbx; push %rbp; push %rax; mov $77, %ebp", "pop %rax; pop %rbp; pop %rbx")
  FUNCTION(realigns, "push %rbp; mov %rsp, %rbp; and $-64, %rsp", "leave"));

KEEP __attribute__((force_align_arg_pointer)) void allocate(void) {
  void *volatile block = malloc(100);
  free(block);
}

#define CALLER(name) \
  void name(long rounds, void (*callback)(void)); \
  KEEP void call_##name(void) { \
    name(1, allocate); \
    for (long began = cpu_ns(); cpu_ns() - began < 30 * MS;) name(ROUNDS, NULL); \
  }
CALLER(plain)
CALLER(pushes)
CALLER(clobbers)
CALLER(realigns)

int main(void) { call_plain(), call_pushes(), call_clobbers(), call_realigns(); }
