// The parts of the capture program that C cannot say, for x86-64.
  .section shapes, "ax"

// The root of every saved stack. It clears the registers, so that they are the same in every run.
  .globl call_on_stack
call_on_stack:
  .cfi_startproc
  .cfi_undefined rip
  .irp register, rbx, rbp, r12, r13, r14, r15
  push %\register
  .endr
  mov %rsp, old_sp(%rip)
  mov %rsi, %rsp
  .irp register, rax, rbx, rcx, rdx, rsi, rbp, r8, r9, r10, r11, r12, r13, r14, r15
  xor %\register, %\register
  .endr
  call *%rdi
  mov old_sp(%rip), %rsp
  .irp register, r15, r14, r13, r12, rbp, rbx
  pop %\register
  .endr
  ret
  .cfi_endproc

// Its CFA is relative to rbx, so a walk must recover that register through the frames of its callees.
  .globl keeps_cfa_in_register
keeps_cfa_in_register:
  .cfi_startproc
  push %rbx
  .cfi_def_cfa_offset 16
  .cfi_offset rbx, -16
  mov %rsp, %rbx
  .cfi_def_cfa_register rbx
  and $-64, %rsp
  mov %rdi, %rax
  mov 8(%rbx), %rdi
  call *%rax
  mov %rbx, %rsp
  pop %rbx
  .cfi_def_cfa rsp, 8
  ret
  .cfi_endproc

// A signal trampoline of our own, so that the saved stacks need nothing of the C library. The kernel's ucontext_t is at
// the stack pointer, and its registers begin at byte 40.
  .macro saved_at number, slot
  // DW_CFA_expression: DW_OP_breg7, with an offset of two bytes
  .cfi_escape 0x10, \number, 3, 0x77, ((40 + 8 * \slot) & 0x7f) | 0x80, (40 + 8 * \slot) >> 7
  .endm
  .cfi_startproc simple
  .cfi_signal_frame
  // DW_CFA_def_cfa_expression: DW_OP_breg7 160, DW_OP_deref
  .cfi_escape 0x0f, 4, 0x77, 0xa0, 0x01, 0x06
  .irp number, 8, 9, 10, 11, 12, 13, 14, 15
  saved_at \number, (\number-8)
  .endr
  saved_at 5, 8
  saved_at 4, 9
  saved_at 6, 10
  saved_at 3, 11
  saved_at 1, 12
  saved_at 0, 13
  saved_at 2, 14
  saved_at 7, 15
  saved_at 16, 16
  // The table also covers the byte before the return address, which is what unwinders look up.
  nop
  .globl return_from_signal
return_from_signal:
  mov $15, %eax
  syscall
  .cfi_endproc

  .lcomm old_sp, 8
  .section .note.GNU-stack, "", @progbits
