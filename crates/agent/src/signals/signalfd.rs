//! A `signalfd` that covers our signal would give the program our samples, so they are removed from what it reads.
//! Only a program that makes such a descriptor has its `read` replaced.

use core::ffi::{c_int, c_void};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use libc::signalfd_siginfo as Record;
use tickscope_probe::{held, signal as ours, sys};

use super::number::{is_ours, our_bit};
use crate::binding::{real, rebind};

/// A bit for each such descriptor, by its number modulo 64. Its records are checked too, so a stale bit does no harm.
static FILES: AtomicU64 = AtomicU64::new(0);

fn bit_of(file: c_int) -> u64 {
    1_u64.wrapping_shl(file as u32)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn signalfd(file: c_int, set: *const libc::sigset_t, flags: c_int) -> c_int {
    // SAFETY: the program's arguments are passed on, and the kernel has read the set if it succeeds.
    unsafe {
        let file = real::signalfd(file, set, flags);
        let bit = our_bit();
        if file < 0 || !is_ours(ours::number()) || ours::first_word(&*set) & bit == 0 {
            return file;
        }
        held::leave_to_kernel();
        if FILES.fetch_or(bit_of(file), Relaxed) == 0 {
            sys::keeping_errno(|| rebind::replace(c"read", read_without_ours as *const () as usize));
        }
        if held::is_any() && ours::program_blocks() {
            sys::change_mask(libc::SIG_BLOCK, bit);
            held::hand_to_kernel();
        }
        file
    }
}

fn is_a_sample(record: &Record) -> bool {
    let value = if record.ssi_code > 0 { record.ssi_fd as u64 } else { record.ssi_ptr };
    record.ssi_signo as c_int == ours::number() && ours::is_own(record.ssi_code, value)
}

/// Stands in for `read`. That is a cancellation point, so this holds nothing that has to be dropped.
unsafe extern "C" fn read_without_ours(file: c_int, buffer: *mut c_void, bytes: usize) -> isize {
    // SAFETY: the program's arguments are passed on, and only what has been read is looked at.
    unsafe {
        loop {
            let length = real::read(file, buffer, bytes);
            if FILES.load(Relaxed) & bit_of(file) == 0
                || length <= 0
                || !(length as usize).is_multiple_of(size_of::<Record>())
            {
                return length;
            }
            let records = buffer.cast::<Record>();
            let mut kept = 0;
            let mut had_our_number = false;
            for index in 0..(length as usize).div_euclid(size_of::<Record>()) {
                let record = records.add(index).read_unaligned();
                had_our_number |= record.ssi_signo as c_int == ours::number();
                if !is_a_sample(&record) {
                    records.add(kept).write_unaligned(record);
                    kept = kept.wrapping_add(1);
                }
            }
            // Samples can come again. If the program's signal is still pending, the handler blocks it again.
            if had_our_number && ours::program_blocks() {
                sys::change_mask(libc::SIG_UNBLOCK, our_bit());
            }
            if kept > 0 {
                return kept.wrapping_mul(size_of::<Record>()) as isize;
            }
        }
    }
}
