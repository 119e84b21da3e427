//! Finding the instruction, or *opline*, that a frame is running.
//!
//! The VM saves its opline in the frame before a call, and before anything that may raise an error. So the saved one is
//! right for every frame but the innermost, whose true opline is in a register.

use tickscope_reader::{Architecture, Fields, NativeStack};

use super::structures::{ExecuteData, Vm, ZendFunction};

/// `zend_executor_globals` is smaller than this in every version.
const MAX_GLOBALS_BYTES: u64 = 4096;

/// The opline of a frame that has called another.
pub fn saved(vm: &Vm<'_>, globals: u64, frame: &ExecuteData, function: &ZendFunction) -> Option<u64> {
    let mut opline = frame.opline;
    // A frame that an exception is unwinding points at `exception_op`, which follows `opline_before_exception`.
    if opline.wrapping_sub(globals) < MAX_GLOBALS_BYTES && !function.has_opline(opline) {
        opline = vm.thread.u64_at(opline.checked_sub(8)?, 0)?;
    }
    if function.has_opline(opline) { Some(opline) } else { None }
}

/// The opline of the innermost frame, or `None` if only a stale one is to be had.
pub fn live(
    vm: &Vm<'_>,
    globals: u64,
    native: NativeStack<'_>,
    frame: &ExecuteData,
    function: &ZendFunction,
) -> Option<u64> {
    let Some(vm_index) = native.running(0, &vm.execute_ex()) else {
        // The native walk ends in the code that PCRE generates, and `preg_match` may have no frame.
        let opline = saved(vm, globals, frame, function)?;
        return (vm.has_global_registers() && frameless_callee(vm, opline).is_some()).then_some(opline);
    };
    if let Some(handler) = native.0.get(vm_index.wrapping_sub(1))
        && (handler.is_generated || (!vm.has_global_registers() && !vm.code.contains(&handler.pc)))
    {
        return None;
    }
    if !vm.has_global_registers() {
        // Until 8.5, such a build has no opline but the saved one. Since then, handlers pass it as an argument.
        return if vm.version.is_at_least(8, 5) { None } else { saved(vm, globals, frame, function) };
    }
    if let Some((frame_register, opline)) = vm.global_registers()
        && function.has_opline(opline)
        && !is_callee(vm, frame_register, frame)
    {
        return Some(opline);
    }
    pushed(vm, native, vm_index, frame, function).or_else(|| saved(vm, globals, frame, function))
}

/// Whether the VM's register points at a frame that is being built or taken down. If that is a recursive call, its opline
/// looks like one of `frame`'s.
fn is_callee(vm: &Vm<'_>, register: u64, frame: &ExecuteData) -> bool {
    const MAX_FRAME_BYTES: u64 = 16 << 10;
    (1..MAX_FRAME_BYTES).contains(&register.wrapping_sub(frame.address))
        && vm.execute_data(register).is_some_and(|callee| callee.caller == frame.address)
}

/// The opline that a C function has pushed to free the register. On x86-64, r15 and r14 are the first to be pushed, after
/// any frame pointer. On aarch64 they are the last to be used.
fn pushed(
    vm: &Vm<'_>,
    native: NativeStack<'_>,
    vm_index: usize,
    frame: &ExecuteData,
    function: &ZendFunction,
) -> Option<u64> {
    /// Handlers save the opline before a call that goes deeper than this.
    const MAX_NATIVE_FRAMES: usize = 4;
    if vm.thread.architecture() != Architecture::X86_64 {
        return None;
    }
    // A frame that pushed nothing may hold an old opline in the same place, so one that has r14 beside it counts for more.
    let mut alone = None;
    for index in (0..vm_index).rev().take(MAX_NATIVE_FRAMES) {
        let extent = native.extent(index)?;
        for below_end in [16, 24] {
            let slot = extent.end.checked_sub(below_end)?;
            if slot >= extent.start
                && let Some(opline) = vm.thread.u64_at(slot, 0)
                && function.has_opline(opline)
            {
                if vm.thread.u64_at(slot.checked_sub(8)?, 0) == Some(frame.address) {
                    return Some(opline);
                }
                alone = Some(opline);
            }
        }
    }
    if vm_index <= MAX_NATIVE_FRAMES { alone } else { None }
}

/// From 8.4 on, some internal functions are called with no frame. This is the function, if the opline is such a call.
pub fn frameless_callee(vm: &Vm<'_>, opline: u64) -> Option<u64> {
    const EXTENDED_VALUE: u64 = 20;
    const OPCODE: u64 = 28;
    const FRAMELESS_ICALL: core::ops::RangeInclusive<u8> = 204..=207;
    if vm.layout.frameless_functions == 0 || !FRAMELESS_ICALL.contains(&vm.thread.u8_at(opline, OPCODE)?) {
        return None;
    }
    let index = u64::from(vm.thread.u32_at(opline, EXTENDED_VALUE)?);
    vm.thread.pointer_at(vm.thread.pointer_at(vm.layout.frameless_functions, 0)?, index.checked_mul(8)?)
}
