// Starts x86-64 fibers in the ways that libraries do. Each allocates in its own function, and again below generated code.
#include "common.h"
#include <setjmp.h>
#include <ucontext.h>

#define FUNCTION(name, code) ".globl " #name "\n.type " #name ", @function\n" #name ":\n" code "\n.size " #name ", . - " #name "\n"
#define WITH_TABLE(code) ".cfi_startproc\n" code "\n.cfi_endproc"

typedef void Function(void);
void jump_to(Function *, void *top, void *return_address), call_to(Function *, void *top), link_to(Function *, void *top);
Function bare_exit, exit_after_return, exit_after_call;

__asm__(".text\n"
  // The frame pointer is left pointing at rubbish.
  FUNCTION(jump_to, "mov %rsi, %rsp; push %rdx; mov %rdx, %rbp; jmp *%rdi")
  // As in Boost.Context, the return address is in code that has no table.
  FUNCTION(bare_exit, "xor %edi, %edi; call _exit@PLT; hlt")
  // These two have tables, and begin right where another function ends.
  FUNCTION(returns, WITH_TABLE("nop; nop; nop; nop; nop; nop; nop; ret"))
  FUNCTION(exit_after_return, WITH_TABLE("push %rax; .cfi_adjust_cfa_offset 8; call abort@PLT; ud2"))
  FUNCTION(exit_after_call, WITH_TABLE("ud2"))
  // A trampoline with no table, which clears the frame pointer.
  FUNCTION(call_to, "mov %rsi, %rsp; xor %ebp, %ebp; call *%rdi; ud2")
  // As in Wasmtime, the table leads back to the stack that started the fiber: DW_OP_reg7, DW_OP_deref, plus 8.
  FUNCTION(link_to, WITH_TABLE("mov %rsp, -16(%rsi); lea -16(%rsi), %rsp; .cfi_escape 0x0f, 4, 0x57, 0x06, 0x23, 8; call *%rdi; ud2")));

static jmp_buf scheduler;
static void (*generated)(Function *);

KEEP void allocate(void) {
  void *volatile block = malloc(100);
  free(block);
}

KEEP void through_generated(void) { generated(allocate), ({ NO_TAIL_CALL(); }); }

#define FIBER(name) \
  KEEP void name(void) { allocate(), through_generated(), longjmp(scheduler, 1); }
FIBER(by_makecontext)
FIBER(by_null)
FIBER(by_dead_word)
FIBER(by_bare_exit)
FIBER(by_exit_after_return)
FIBER(by_exit_after_call)
FIBER(by_trampoline)
FIBER(by_link)
// Its return address is no more than rubbish.
FIBER(by_nothing_known)

int main(void) {
  // push rbp; mov rbp, rsp; call rdi; pop rbp; ret
  void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  generated = memcpy(page, "\x55\x48\x89\xe5\xff\xd7\x5d\xc3", 8);
  static char stack[1 << 18] __attribute__((aligned(16)));
  static char *const top = stack + sizeof stack - 256;
  memset(top, 0x11, 256);

  if (!setjmp(scheduler)) jump_to(by_null, top, NULL);
  if (!setjmp(scheduler)) jump_to(by_dead_word, top, (void *)0xdeaddeaddeaddead);
  if (!setjmp(scheduler)) jump_to(by_bare_exit, top, bare_exit);
  if (!setjmp(scheduler)) jump_to(by_exit_after_return, top, exit_after_return);
  if (!setjmp(scheduler)) jump_to(by_exit_after_call, top, exit_after_call);
  if (!setjmp(scheduler)) jump_to(by_nothing_known, top, (void *)77);
  if (!setjmp(scheduler)) call_to(by_trampoline, top);
  if (!setjmp(scheduler)) link_to(by_link, top);
  static ucontext_t fiber;
  getcontext(&fiber);
  fiber.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
  makecontext(&fiber, by_makecontext, 0);
  if (!setjmp(scheduler)) setcontext(&fiber);
}
