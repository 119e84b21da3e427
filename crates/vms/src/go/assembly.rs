//! What the instructions of Go's assembly say where its tables say nothing.

use core::ops::Range;

use tickscope_reader::{Fields, Thread};

/// The functions that are searched are shorter than this.
const MAX_FUNCTION_BYTES: usize = 320;

/// How far a function that has a frame has come with its frame pointer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FramePointer {
    /// The frame does not hold the caller's yet.
    Unsaved,
    /// It does, but the register has the caller's too.
    Saved,
    Own,
}

/// Judges by the instruction at `pc`. To Go 1.20 a frame is made first and the register saved into it, and later the
/// register is pushed first.
pub(super) fn frame_pointer(thread: &dyn Thread, pc: u64) -> Option<FramePointer> {
    Some(match thread.bytes_at::<5>(pc, 0)? {
        // mov [rsp + n], rbp
        [0x48, 0x89, 0x6c | 0xac, 0x24, _] => FramePointer::Unsaved,
        // lea rbp, [rsp + n]
        [0x48, 0x8d, 0x6c | 0xac, 0x24, _] => FramePointer::Saved,
        // mov rbp, rsp
        [0x48, 0x89, 0xe5, _, _] => FramePointer::Saved,
        // add rsp, n; ret
        [0x48, 0x83, 0xc4, _, 0xc3] => FramePointer::Saved,
        _ => FramePointer::Own,
    })
}

/// A function's code, and the offset in it of the instruction that is running.
pub(super) struct Code {
    bytes: [u8; MAX_FUNCTION_BYTES],
    length: usize,
    offset: usize,
}

/// Where `asmcgocall` has the stack pointer that it was called with.
pub(super) enum CallIntoC {
    Unmoved,
    InRdx,
    InFrame,
}

impl Code {
    pub fn read(thread: &dyn Thread, function: &Range<u64>, pc: u64) -> Option<Self> {
        let mut bytes = [0; MAX_FUNCTION_BYTES];
        let wanted = bytes.len().min(function.end.checked_sub(function.start)? as usize);
        let length = thread.read(function.start, bytes.get_mut(..wanted)?);
        let offset = pc.checked_sub(function.start)? as usize;
        (offset < length).then_some(Self { bytes, length, offset })
    }

    fn find(&self, pattern: &[u8], from: usize) -> Option<usize> {
        let mut windows = self.bytes.get(from..self.length)?.windows(pattern.len());
        windows.position(|window| window == pattern)?.checked_add(from)
    }

    /// `asmcgocall` has two paths, for a call from a goroutine and from the system stack. Each makes an aligned frame, stores
    /// rdx in it, calls, and puts the stack pointer back.
    pub fn call_into_c(&self) -> Option<CallIntoC> {
        const ALIGN_SP: [u8; 4] = [0x48, 0x83, 0xe4, 0xf0];
        const RESTORE_SP: [u8; 3] = [0x48, 0x89, 0xf4];
        const CALL_RAX: [u8; 2] = [0xff, 0xd0];
        const CALL: [u8; 1] = [0xe8];
        let mut from = 0;
        for _ in 0..2 {
            let align = self.find(&ALIGN_SP, from)?;
            let call = self.find(&CALL_RAX, align).into_iter().chain(self.find(&CALL, align)).min()?;
            from = self.find(&RESTORE_SP, call)?;
            // The switch comes before the subtraction that comes before the alignment.
            if (align.checked_sub(4)?..=call).contains(&self.offset) {
                return Some(CallIntoC::InRdx);
            } else if (call..=from).contains(&self.offset) {
                return Some(CallIntoC::InFrame);
            }
        }
        Some(CallIntoC::Unmoved)
    }

    /// Whether `clone` has made its system call, and whether it is past the parent's return as well.
    pub fn progress_of_clone(&self) -> Option<(bool, bool)> {
        const SYSTEM_CALL: [u8; 2] = [0x0f, 0x05];
        const RETURN: [u8; 1] = [0xc3];
        let system_call = self.find(&SYSTEM_CALL, 0)?;
        Some((self.offset > system_call, self.offset > self.find(&RETURN, system_call)?))
    }
}

/// Whether this is the code that a signal handler returns to: `mov rax, 15; syscall`.
pub(super) fn is_signal_return(thread: &dyn Thread, address: u64) -> bool {
    thread.bytes_at(address, 0) == Some([0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05])
}
