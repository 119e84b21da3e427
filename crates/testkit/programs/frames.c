// Frames that are hard to walk. usage: frames awkward|garbage|scalable|deep N
#include "common.h"
#include <alloca.h>
#include <sys/time.h>

KEEP void leaf(void) { burn(150 * MS); }

KEEP void realigned(int size) {
  volatile char aligned[64] __attribute__((aligned(256)));
  volatile char *dynamic = alloca(size);
  aligned[0] = dynamic[0] = 0;
  leaf();
  aligned[1] = aligned[0] + dynamic[0];
}

KEEP void in_handler(int signal) { (void)signal, leaf(), ({ NO_TAIL_CALL(); }); }

KEEP void signalled(int flags) {
  struct sigaction action = {.sa_handler = in_handler, .sa_flags = flags};
  sigaction(SIGUSR1, &action, NULL);
  raise(SIGUSR1);
  NO_TAIL_CALL();
}

KEEP void on_other_stack(void) {
  stack_t stack = {.ss_sp = malloc(1 << 16), .ss_size = 1 << 16};
  sigaltstack(&stack, NULL);
  signalled(SA_ONSTACK);
  NO_TAIL_CALL();
}

KEEP void in_vdso(void) {
  for (long began = cpu_ns(); cpu_ns() - began < 150 * MS;)
    for (int call = 0; call < 10000; call++) clock_ns(CLOCK_MONOTONIC);
}

static void *volatile *plt_slot, *plt_target;
static void leave_plt(int signal) { (void)signal, *plt_slot = plt_target; }

// Some processors never take an interrupt in a stub that only jumps on, so this one jumps to itself for a while.
KEEP void through_plt(void) {
  unsigned char *stub;
#ifdef __aarch64__
  // The stub is where the `bl` below leads. It begins with `adrp` and `ldr`.
  int32_t *call;
  __asm__("adr %0, 1f; b 2f; 1: bl pthread_testcancel; 2:" : "=r"(call));
  int32_t *words = call + (int32_t)((uint32_t)*call << 6) / 64;
  int64_t pages = (int32_t)((uint32_t)words[0] >> 5 << 13) / 2048 | (words[0] >> 29 & 3);
  stub = (unsigned char *)words, plt_slot = (void **)(((long)words & -4096) + 4096 * pages) + (words[1] >> 10 & 4095);
#else
  unsigned char *jump;
  __asm__("lea pthread_testcancel@PLT(%%rip), %0" : "=r"(stub));
  CHECK((jump = memmem(stub, 16, "\xff\x25", 2)));
  int distance;
  memcpy(&distance, jump + 2, sizeof distance);
  plt_slot = (void **)(jump + 6 + distance);
#endif
  plt_target = *plt_slot;
  CHECK(!mprotect((void *)((long)plt_slot & -getpagesize()), 1, PROT_READ | PROT_WRITE));
  *plt_slot = stub;
  signal(SIGVTALRM, leave_plt);
  setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value.tv_usec = 150000}, NULL);
  pthread_testcancel();
  NO_TAIL_CALL();
}

// Its last instruction is a call, so its return address is in whatever follows it.
KEEP __attribute__((noreturn)) void never_returns(void) { burn(150 * MS), exit(0); }
KEEP void ends_with_call(void) { never_returns(); }

// Code with no unwind table, which keeps rubbish in its frame pointer. On x86-64 it hides its return too.
void with_frame_pointer(void *value, long rounds);
__asm__(".text\n.type with_frame_pointer, @function\nwith_frame_pointer:\n"
#ifdef __aarch64__
        "stp x29, x30, [sp, #-16]!; mov x29, x0; 1: subs x1, x1, #1; b.ne 1b; ldp x29, x30, [sp], #16; ret\n"
#else
        "push %rbp; mov %rdi, %rbp; 1: dec %rsi; jnz 1b; pop %rbp; pop %rcx; jmp *%rcx\n"
#endif
        ".size with_frame_pointer, . - with_frame_pointer");

static void garbage(void) {
  void *itself[2] = {itself, (void *)garbage};
  void *unreadable = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  void *values[] = {(void *)1, (char *)itself + 1, unreadable, itself, (void *)-8, NULL};
  for (size_t index = 0; index < sizeof values / sizeof *values; index++) {
    errno = 1234;
    with_frame_pointer(values[index], 200000000);
    CHECK(*(volatile int *)&errno == 1234);
  }
}

#ifdef __aarch64__
#pragma GCC push_options
#pragma GCC target("+sve")
// Its frame's size depends on the length of the processor's vectors.
KEEP void scalable(long rounds) {
  __SVInt32_t vector;
  __asm__ volatile("" : : "r"(&vector) : "memory");
  spin(rounds);
}
#pragma GCC pop_options
#endif

KEEP void recurse(long depth) {
  depth > 1 ? recurse(depth - 1) : leaf();
  NO_TAIL_CALL();
}

int main(int count, char **words) {
  CHECK(count >= 2);
  if (!strcmp(words[1], "deep")) return recurse(atol(words[2])), 0;
  if (!strcmp(words[1], "garbage")) return garbage(), 0;
  #ifdef __aarch64__
  if (!strcmp(words[1], "scalable")) return scalable(300000000), 0;
#endif
realigned(100 * count);
  signalled(0);
  on_other_stack();
  in_vdso();
  through_plt();
  ends_with_call();
}
