// Single-stepping for stepping.c. No flag does that here, so a breakpoint goes wherever an instruction can lead.
#pragma once
#include <sys/syscall.h>
#include <ucontext.h>

// It signs its return address, and its frame record is not at the top of its frame:
// cmp x0, #0; paciasp; sub sp, sp, #64; stp x29, x30, [sp, #16]; add x29, sp, #16
// blr x1; ldp x29, x30, [sp, #16]; add sp, sp, #64; autiasp; ret
#define CHECKED "\x1f\x00\x00\xf1\x3f\x23\x03\xd5\xff\x03\x01\xd1\xfd\x7b\x01\xa9\xfd\x43\x00\x91\x20\x00\x3f\xd6" \
  "\xfd\x7b\x41\xa9\xff\x03\x01\x91\xbf\x23\x03\xd5\xc0\x03\x5f\xd6"
#define CHECKED_FRAMELESS 0
// stp x29, x30, [sp, #-48]!; mov x29, sp; nop; ldp x29, x30, [sp], #48; nop; br x1
#define TAIL "\xfd\x7b\xbd\xa9\xfd\x03\x00\x91\x1f\x20\x03\xd5\xfd\x7b\xc3\xa8\x1f\x20\x03\xd5\x20\x00\x1f\xd6"
#define TAIL_FRAMELESS 16, 24
// 1: cbz x0, 2f; sub x0, x0, #1; b 1b; 2: ret
#define STUB "\x60\x00\x00\xb4\x00\x04\x00\xd1\xfe\xff\xff\x17\xc0\x03\x5f\xd6"
#define STUB_FRAMELESS 0
// It has no frame pointer, and uses that register for a number:
// sub sp, sp, #64; stp x29, x30, [sp, #16]; mov x29, #7; blr x1; ldp x29, x30, [sp, #16]; add sp, sp, #64; ret
#define SIZED "\xff\x03\x01\xd1\xfd\x7b\x01\xa9\xfd\x00\x80\xd2\x20\x00\x3f\xd6\xfd\x7b\x41\xa9\xff\x03\x01\x91\xc0\x03\x5f\xd6"
#define SIZED_FRAMES {4, 64, 0, 0}, {8, 64, 48, 40}, {20, 64, 0, 0}, {24, 0, 0, 0}
#define BEGIN_STEPPING() __asm__ volatile("brk #1" ::: "memory")

static struct { uint32_t *place, original; } planted[2];

// It calls nothing, because the breakpoint may be in what it would call.
static void overwrite(uint32_t *place, uint32_t word) {
  register long number __asm__("x8") = SYS_mprotect, first __asm__("x0") = (long)place & -4096, bytes __asm__("x1") = 1;
  register long protection __asm__("x2") = PROT_READ | PROT_WRITE | PROT_EXEC;
  __asm__ volatile("svc #0" : "+r"(first) : "r"(number), "r"(bytes), "r"(protection) : "memory");
  *place = word;
  __asm__ volatile("dc cvau, %0; dsb ish; ic ivau, %0; dsb ish; isb" : : "r"(place) : "memory");
}

static uint32_t *unsigned_address(uint64_t address) { return (uint32_t *)(address & ((1UL << 48) - 1)); }

static void on_step(int signal, siginfo_t *info, void *context) {
  (void)signal, (void)info;
  mcontext_t *at = &((ucontext_t *)context)->uc_mcontext;
  if (!planted[0].place) at->pc += 4;
  for (int which = 1; which >= 0; which--)
    if (planted[which].place) overwrite(planted[which].place, planted[which].original), planted[which].place = NULL;
  check(context, at->pc);
  if (!stepping) return;

  uint32_t *pc = (uint32_t *)at->pc, word = *pc, *next[2] = {pc + 1, NULL};
  if ((word & 0x7c000000) == 0x14000000) next[0] = pc + (int32_t)(word << 6) / 64;
  if ((word & 0xff000000) == 0x54000000 || (word & 0x7e000000) == 0x34000000) next[1] = pc + (int32_t)(word >> 5 << 13) / 8192;
  if ((word & 0x7e000000) == 0x36000000) next[1] = pc + (int32_t)(word >> 5 << 18) / 262144;
  if ((word & 0xfe000000) == 0xd6000000) next[0] = unsigned_address(at->regs[(word >> 5 & 31) == 31 ? 30 : word >> 5 & 31]);
  if ((word & 0xfc000000) == 0x94000000 || (word & 0xffff0000) == 0xd63f0000) return_addresses[call_count++] = at->pc + 4;
  if ((word & 0xffff0000) == 0xd65f0000) call_count--;
  for (int which = 0; which < 2 && next[which]; which++)
    planted[which].place = next[which], planted[which].original = *next[which], overwrite(next[which], 0xd4200000);
}

static void catch_steps(void) { sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_step, .sa_flags = SA_SIGINFO}, NULL); }
