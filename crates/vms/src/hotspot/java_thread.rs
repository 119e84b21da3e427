//! The JVM's own record of the thread: where it last left Java code, and the frames that it is deoptimising.

use tickscope_reader::{NativeFrame, RawFrame, could_be_pointer};

use super::jvm::{Jvm, Note};
use super::methods::Method;
use super::tables::Row;

/// The JVM makes its pthread key as it starts, so the key is one of the first.
const KEYS_TRIED: u32 = 64;

/// The `Thread` whose stack has `sp`, if the JVM knows the thread. Those of the collector are no `JavaThread`s.
pub fn current(jvm: &mut Jvm<'_>, sp: u64) -> Option<u64> {
    let last_key = jvm.noted(Note::ThreadKey) as u32 % KEYS_TRIED;
    for key in core::iter::once(last_key).chain(0..KEYS_TRIED) {
        if let Some(thread) = jvm.thread.specific(key)
            && could_be_pointer(thread)
            && is_on_stack(jvm, thread, sp) == Some(true)
        {
            jvm.note(Note::ThreadKey, key.into());
            return Some(thread);
        }
    }
    None
}

pub fn is_on_stack(jvm: &Jvm<'_>, thread: u64, address: u64) -> Option<bool> {
    const MAX_STACK_BYTES: u64 = 1 << 32;
    let (base, size) = (jvm.u64(thread, Row::ThreadStackBase)?, jvm.u64(thread, Row::ThreadStackSize)?);
    Some(size <= MAX_STACK_BYTES && (base.checked_sub(size)?..base).contains(&address))
}

/// The innermost Java frame of a thread that is in native code or in the JVM. `sp` is any address on its stack.
pub fn last_java_frame(jvm: &mut Jvm<'_>, sp: u64) -> Option<NativeFrame> {
    if jvm.thread.has_run_on() {
        return None;
    }
    let thread = current(jvm, sp)?;
    let frame = anchored_frame(jvm, jvm.address(thread, Row::ThreadAnchor)?)?;
    is_on_stack(jvm, thread, frame.sp)?.then_some(frame)
}

/// The Java frame from which the thread had left Java code, before native code called Java through this entry frame.
pub fn frame_before_entry(jvm: &Jvm<'_>, entry: &NativeFrame) -> Option<NativeFrame> {
    const CALL_WRAPPER_BELOW_FP: u64 = 48;
    let wrapper = jvm.thread.read_u64(entry.fp.checked_sub(CALL_WRAPPER_BELOW_FP)?)?;
    anchored_frame(jvm, jvm.address(wrapper, Row::CallWrapperAnchor)?).filter(|frame| frame.sp > entry.sp)
}

fn anchored_frame(jvm: &Jvm<'_>, anchor: u64) -> Option<NativeFrame> {
    let sp = jvm.pointer(anchor, Row::AnchorSp)?;
    let return_address = match jvm.u64(anchor, Row::AnchorPc)? {
        0 => jvm.thread.read_u64(sp.wrapping_sub(8))?,
        address => address,
    };
    let frame = NativeFrame {
        pc: return_address.wrapping_sub(1),
        sp,
        fp: jvm.u64(anchor, Row::AnchorFp)?,
        ..NativeFrame::default()
    };
    jvm.is_generated(frame.pc).then_some(frame)
}

/// The frames of the interpreter that are to replace a compiled one, innermost first. For a while they are on the stack
/// with only their links filled in (`vframeArray.cpp`).
pub struct Deoptimized {
    next: u64,
    left: u32,
}

impl Deoptimized {
    pub fn of_thread(jvm: &mut Jvm<'_>, sp: u64) -> Option<Self> {
        let thread = current(jvm, sp)?;
        let array = jvm.pointer(thread, Row::ThreadDeoptimized)?;
        // The array ends with its first element.
        let next = jvm.address(array, Row::DeoptimizedSize)?.checked_sub(jvm.get(Row::ElementSize)?)?;
        Some(Self { next, left: jvm.u32(array, Row::DeoptimizedCount)? })
    }

    pub fn is_empty(&self) -> bool {
        self.left == 0
    }

    pub fn take(&mut self, jvm: &Jvm<'_>) -> Option<RawFrame> {
        let element = self.next;
        self.left = self.left.checked_sub(1)?;
        self.next = jvm.address(element, Row::ElementSize)?;
        // An index of -1 stands for the method's entry.
        let index = (jvm.u32(element, Row::ElementBytecode)? as i32).max(0) as u32;
        Method::at(jvm, jvm.pointer(element, Row::ElementMethod)?)?.frame(jvm, Some(index))
    }
}
