//! Finding the thread's execution context, which holds the control frames of the fiber that it runs.
//!
//! The thread-local variable `ruby_current_ec` points to it. Stripped builds hide that symbol from 3.3 on, and no symbol
//! gives a module's number, so the variable is searched for once. Its place is the same on every thread.

use core::ops::Range;

use tickscope_reader::{Fields, NativeStack, Notes, could_be_pointer};

use super::objects::Bytes;
use super::vm::{NOTE_TLS_MODULE, NOTE_TLS_OFFSET, Vm};

const MAX_MODULES: usize = 64;
/// Ruby's whole thread-local block takes about half of this.
const TLS_SEARCH_BYTES: u64 = 256;

/// An `rb_execution_context_t`.
pub struct Context {
    address: u64,
    /// The array of control frames, innermost first.
    pub frames: Range<u64>,
    /// The innermost tag, or zero.
    pub tag: u64,
    fiber: u64,
    pub thread: u64,
}

impl Context {
    /// `None` if this is no context, or one that has no stack, as when its thread starts or ends.
    fn read(vm: &Vm<'_>, address: u64) -> Option<Self> {
        if !could_be_pointer(address) {
            return None;
        }
        let [stack, stack_words, top, tag, _interrupts, fiber, thread] = vm.words(address)?;
        // Values grow up from the start of the stack, and control frames down from its end.
        let end = stack.checked_add(stack_words.checked_mul(8)?)?;
        let is_sound = could_be_pointer(stack)
            && could_be_pointer(thread)
            && stack < top
            && end.checked_sub(top)?.is_multiple_of(vm.offsets.control_frame_bytes);
        if is_sound { Some(Self { address, frames: top..end, tag, fiber, thread }) } else { None }
    }

    /// The context that the thread-local variable points to, if the variable has been found.
    pub fn current(vm: &Vm<'_>, notes: &Notes) -> Option<Self> {
        if notes[NOTE_TLS_MODULE] == 0 {
            return None;
        }
        let block = vm.thread.tls_block(notes[NOTE_TLS_MODULE]).filter(|&block| block != 0)?;
        Self::read(vm, vm.thread.u64_at(block, notes[NOTE_TLS_OFFSET])?)
    }

    /// Like [`Self::current`], but it searches for the variable if need be. `sp` is on the thread's stack.
    pub fn find(vm: &Vm<'_>, notes: &mut Notes, sp: u64) -> Option<Self> {
        if notes[NOTE_TLS_MODULE] != 0 {
            return Self::current(vm, notes);
        }
        let mut blocks = [0; MAX_MODULES];
        for (module, block) in (1..).zip(&mut blocks) {
            let Some(address) = vm.thread.tls_block(module) else { break };
            *block = address;
        }
        // A search can run past a block's end into the next block. The lowest offset belongs to the right one.
        for distance in (0..TLS_SEARCH_BYTES).step_by(8) {
            let offset = vm.layout.tls_search_start.checked_add(distance)?;
            for (module, &block) in (1..).zip(&blocks) {
                if block != 0
                    && let Some(address) = vm.thread.u64_at(block, offset)
                    && let Some(context) = Self::read(vm, address)
                    && vm.thread.u64_at(context.thread, vm.offsets.thread_context) == Some(address)
                    && context.has_native_stack(vm, sp)
                {
                    notes[NOTE_TLS_MODULE] = module;
                    notes[NOTE_TLS_OFFSET] = offset;
                    return Some(context);
                }
            }
        }
        None
    }

    /// The context that this native stack belongs to.
    pub fn running(vm: &Vm<'_>, notes: &mut Notes, native: NativeStack<'_>) -> Option<Self> {
        let sp = native.0.first()?.sp;
        let context = Self::find(vm, notes, sp).filter(|context| context.has_live_vm(vm) == Some(true))?;
        if native.holding(0, context.tag).is_some() || context.has_native_stack(vm, sp) {
            Some(context)
        } else {
            context.successor(vm, sp)
        }
    }

    /// A forked child destroys the VM and its heap while it still has frames. That begins by emptying the ring of
    /// ractors, `rb_vm_t.ractor.set`.
    fn has_live_vm(&self, vm: &Vm<'_>) -> Option<bool> {
        const THREAD_VM: u64 = 32;
        const VM_RACTORS: u64 = 8;
        let head = vm.thread.pointer_at(self.thread, THREAD_VM)?.checked_add(VM_RACTORS)?;
        let first = vm.thread.pointer_at(head, 0)?;
        Some(first != head && vm.word(first, 1)? == head)
    }

    fn has_native_stack(&self, vm: &Vm<'_>, sp: u64) -> bool {
        let machine = vm.words(self.address.wrapping_add(vm.offsets.context_machine));
        machine.is_some_and(|[base, _, size]| sp <= base && base.wrapping_sub(sp) <= size)
    }

    /// A switch between fibers changes the native stack first, and the variable some instructions later. Until then,
    /// the new fiber's address is in a register or near the top of the stack. Its context is a part of it.
    #[cold]
    fn successor(&self, vm: &Vm<'_>, sp: u64) -> Option<Self> {
        const REGISTERS: u16 = 29;
        const STACK_WORDS: u64 = 32;
        let offset = self.address.checked_sub(self.fiber)?;
        let in_registers = (0..REGISTERS).filter_map(|number| vm.thread.register(number));
        let on_stack = (0..STACK_WORDS).filter_map(|index| vm.word(sp, index));
        for fiber in in_registers.chain(on_stack) {
            if let Some(context) = Self::read(vm, fiber.wrapping_add(offset))
                && context.fiber == fiber
                && context.thread == self.thread
                && context.has_native_stack(vm, sp)
            {
                return Some(context);
            }
        }
        None
    }

    /// The field has moved within a release. The two before it are never strings, so it is the first that is one.
    pub fn thread_name(&self, vm: &Vm<'_>) -> Option<Bytes> {
        let fields = vm.words::<3>(self.thread.checked_add(vm.offsets.thread_name)?)?;
        fields
            .into_iter()
            .take_while(|&field| field != vm.offsets.nil)
            .find_map(|field| Bytes::of_string(vm, field))
    }
}
