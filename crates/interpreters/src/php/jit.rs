//! Unwinding the code that opcache's JIT generates.
//!
//! That code has no native frame of its own: `execute_ex` jumps to it, and it runs in that frame. So its caller is made
//! up, as `execute_ex` just after its prologue, and the walk goes on from there by the ordinary tables.

use tickscope_reader::{Architecture, Fields, NativeFrame};
use tickscope_unwind::{Aarch64, Caller};

use super::structures::Vm;

/// How far x86-64's stack pointer can be below that of `execute_ex`. The exit of a trace pushes its number, and then
/// saves all registers. The stubs for assignments are called, and some align the stack.
const STACK_DEPTHS: [u64; 5] = [0, 8, 16, 256, 272];

pub fn step(vm: &Vm<'_>, frame: NativeFrame, is_leaf: bool) -> Option<Caller> {
    if !vm.has_global_registers() {
        return None;
    }
    // PCRE generates code too, and an old return address may lie on the stack above it. But it keeps no PHP frame in
    // the VM's register.
    if is_leaf {
        let (execute_data, _) = vm.global_registers()?;
        vm.function(vm.execute_data(execute_data)?.function)?;
    }
    let sp = match vm.thread.architecture() {
        Architecture::X86_64 => sp_by_return_address(vm, frame)?,
        Architecture::Aarch64 => sp_by_frame_record(vm, frame)?,
    };
    Some(Caller { return_address: vm.layout.after_prologue.checked_add(1)?, sp, fp: frame.fp })
}

fn sp_by_return_address(vm: &Vm<'_>, frame: NativeFrame) -> Option<u64> {
    for depth in STACK_DEPTHS {
        let sp = frame.sp.checked_add(depth)?;
        if vm.is_entry(vm.thread.u64_at(sp, vm.layout.frame_bytes.checked_sub(8)?)?) {
            return Some(sp);
        }
    }
    None
}

/// Generated code leaves x29 alone, apart from stubs with a frame record, which the walk follows by itself.
fn sp_by_frame_record(vm: &Vm<'_>, frame: NativeFrame) -> Option<u64> {
    if !vm.is_entry(vm.thread.u64_at(frame.fp, 8)? & !Aarch64::SIGNATURE_MASK) {
        return None;
    }
    frame.fp.checked_sub(vm.layout.frame_bytes)
}
