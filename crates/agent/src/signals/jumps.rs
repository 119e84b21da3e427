//! `sigsetjmp` saves the real mask, in which our signal is not blocked. Whether the program blocks it is saved in a spare
//! word of the `sigjmp_buf`, and restored at the jump.

use core::ffi::{c_int, c_void};

use tickscope_probe::{self as probe, held, signal as ours};

use crate::arch::{self, JUMP_BUFFER_HAS_MASK_AT, JUMP_BUFFER_SPARE_AT};
use crate::binding::real;

// The values of the spare word. A buffer that we did not see filled has neither.
const UNBLOCKED: u64 = u64::from_le_bytes(*b"tks open");
const BLOCKED: u64 = u64::from_le_bytes(*b"tks shut");

arch::tail_call_interposer!(__sigsetjmp, before_saving);

/// Returns libc's `__sigsetjmp`. A buffer that saves no mask can be too short for one.
unsafe extern "C" fn before_saving(buffer: *mut c_void, saves_mask: c_int) -> usize {
    if saves_mask != 0 {
        let note = if ours::program_blocks() { BLOCKED } else { UNBLOCKED };
        // SAFETY: the program gave a whole buffer, of which libc never uses that word.
        unsafe { buffer.byte_add(JUMP_BUFFER_SPARE_AT).cast::<u64>().write(note) };
    }
    real::__sigsetjmp::address()
}

unsafe fn before_jumping(buffer: *mut c_void) {
    // SAFETY: the program gave a buffer that has been filled, and it is whole if it has a mask.
    let note = unsafe {
        if buffer.byte_add(JUMP_BUFFER_HAS_MASK_AT).cast::<c_int>().read() == 0 {
            return;
        }
        buffer.byte_add(JUMP_BUFFER_SPARE_AT).cast::<u64>().read()
    };
    let opposite = if ours::program_blocks() { UNBLOCKED } else { BLOCKED };
    if note == opposite && ours::number() != 0 && probe::is_owner_process() {
        ours::set_program_blocks(note == BLOCKED);
        held::deliver_if_due();
    }
}

macro_rules! jumps {
    ($($name:ident),*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(buffer: *mut c_void, value: c_int) -> c_int {
            // SAFETY: the program's arguments are passed on, and this frame has nothing to drop.
            unsafe {
                before_jumping(buffer);
                real::$name(buffer, value)
            }
        }
    )*};
}

jumps!(siglongjmp, longjmp, __longjmp_chk);
