//! This process's memory as readers see it, where any pointer may be garbage.
//!
//! The kernel copies all of it. Where a sandbox refuses that, it is read in place after a check of each page, but only
//! while the process has one thread: another could unmap the page between the check and the load.

use core::cell::OnceCell;
use core::mem::MaybeUninit;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8};

use tickscope_guests::{BLOCK_BYTES, Gather};
use tickscope_probe::modules::exported;
use tickscope_probe::sys::Caller;
use tickscope_probe::{self as probe, OwnMemory};
use tickscope_unwind::ProcessMemory;

use crate::sandbox::gathering;

/// The most blocks that one call copies.
const MAX_GATHERED: usize = 512;
const PAGE: u64 = 4096;

/// glibc's `__libc_single_threaded`, which it has from 2.32 on.
static IS_SINGLE_THREADED: AtomicPtr<AtomicU8> = AtomicPtr::new(core::ptr::null_mut());

pub fn prepare() {
    if let Some(flag) = exported(c"__libc_single_threaded") {
        IS_SINGLE_THREADED.store(flag.cast(), Relaxed);
    }
}

fn is_single_threaded() -> bool {
    // SAFETY: it is null, or glibc's byte.
    unsafe { IS_SINGLE_THREADED.load(Relaxed).as_ref() }.is_some_and(|flag| flag.load(Relaxed) != 0)
}

pub fn is_readable() -> bool {
    // Only a copy shows whether copies are refused.
    static HAS_TRIED: AtomicBool = AtomicBool::new(false);
    if !HAS_TRIED.load(Relaxed) {
        OwnMemory.read(&raw const HAS_TRIED as u64, &mut [0]);
        HAS_TRIED.store(true, Relaxed);
    }
    probe::kernel_copies() || is_single_threaded()
}

/// Signals have to be blocked for as long as it exists.
#[derive(Default)]
pub struct CheckedMemory(OnceCell<Caller>);

impl CheckedMemory {
    fn caller(&self) -> Caller {
        *self.0.get_or_init(Caller::now)
    }
}

impl ProcessMemory for CheckedMemory {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        // A field of a null pointer is asked for often, and would take a system call each time.
        if address < PAGE {
            return 0;
        }
        let mut copied = OwnMemory::read_as(|| self.caller(), address, buffer);
        if probe::kernel_copies() || !is_single_threaded() {
            return copied;
        }
        while let Some(unfilled @ [_, ..]) = buffer.get_mut(copied..)
            && let Some(next) = address.checked_add(copied as u64)
        {
            let length = unfilled.len().min(PAGE.wrapping_sub(next % PAGE) as usize);
            let Some(piece) = unfilled.get_mut(..length) else { break };
            // SAFETY: there is no other thread, and no signal handler can run on this one.
            if unsafe { probe::checked_copy(next, piece) }.is_none() {
                break;
            }
            copied = copied.wrapping_add(length);
        }
        copied
    }
}

impl Gather for CheckedMemory {
    fn gather(&self, addresses: &[u64], blocks: &mut [[u8; BLOCK_BYTES]]) -> usize {
        let mut filled = 0_usize;
        for (addresses, blocks) in addresses.chunks(MAX_GATHERED).zip(blocks.chunks_mut(MAX_GATHERED)) {
            let mut room = [MaybeUninit::uninit(); MAX_GATHERED];
            for (piece, &address) in room.iter_mut().zip(addresses) {
                piece.write([address as usize, BLOCK_BYTES]);
            }
            // SAFETY: that many pieces have just been written.
            let pieces = unsafe { core::slice::from_raw_parts(room.as_ptr().cast(), addresses.len()) };
            let count = gathering::gather(self.caller(), pieces, blocks.as_flattened_mut()) / BLOCK_BYTES;
            filled = filled.wrapping_add(count);
            if count < addresses.len() {
                break;
            }
        }
        filled
    }
}
