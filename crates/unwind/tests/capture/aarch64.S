// The parts of the capture program that C cannot say, for aarch64.
  .section shapes, "ax"
  .balign 4

// The root of every saved stack. It clears the registers, so that they are the same in every run.
  .globl call_on_stack
call_on_stack:
  .cfi_startproc
  .cfi_undefined x30
  .irp number, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30
  str x\number, [sp, #-16]!
  .endr
  mov x2, sp
  adrp x3, old_sp
  str x2, [x3, :lo12:old_sp]
  mov sp, x1
  .irp number, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29
  mov x\number, #0
  .endr
  blr x0
  adrp x3, old_sp
  ldr x2, [x3, :lo12:old_sp]
  mov sp, x2
  .irp number, 30, 29, 28, 27, 26, 25, 24, 23, 22, 21, 20, 19
  ldr x\number, [sp], #16
  .endr
  ret
  .cfi_endproc

// Its CFA is relative to x19, so a walk must recover that register through the frames of its callees.
  .globl keeps_cfa_in_register
keeps_cfa_in_register:
  .cfi_startproc
  stp x19, x30, [sp, #-16]!
  .cfi_def_cfa_offset 16
  .cfi_offset x19, -16
  .cfi_offset x30, -8
  mov x19, sp
  .cfi_def_cfa_register x19
  and sp, x19, #-64
  mov x1, x0
  mov x0, x30
  blr x1
  mov sp, x19
  ldp x19, x30, [sp], #16
  .cfi_def_cfa sp, 0
  .cfi_restore x19
  .cfi_restore x30
  ret
  .cfi_endproc

  .bss
  .balign 8
old_sp:
  .skip 8
  .section .note.GNU-stack, "", %progbits
