//! Reading this process's memory, other than a stack, without ever faulting.

use core::cell::Cell;
use core::mem::MaybeUninit;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use tickscope_unwind::{ProcessMemory, TableSource};

use super::sys::{self, Caller};
use crate::address_space::{CopyRefused, PAGE, page_of};
use crate::errno::Errno;

static COPY_IS_REFUSED: AtomicBool = AtomicBool::new(false);

/// Stops using `process_vm_readv`, as a process must whose seccomp filter kills that call's callers.
pub fn forgo_kernel_copies() {
    COPY_IS_REFUSED.store(true, Relaxed);
}

/// False once the kernel has refused a copy.
#[inline]
pub fn kernel_copies() -> bool {
    !COPY_IS_REFUSED.load(Relaxed)
}

/// Has the kernel fill the start of `buffer` from `address`, and returns how many bytes could be read.
pub(crate) fn copy_data(address: u64, buffer: &mut [MaybeUninit<u8>]) -> Result<usize, CopyRefused> {
    copy_as(Caller::now, address, buffer)
}

fn copy_as(
    caller: impl FnOnce() -> Caller,
    address: u64,
    buffer: &mut [MaybeUninit<u8>],
) -> Result<usize, CopyRefused> {
    if kernel_copies() {
        match sys::copy_from(caller(), address, buffer) {
            Ok(length) => return Ok(length),
            Err(Errno(libc::EFAULT | libc::ENOMEM | libc::EINVAL)) => return Ok(0),
            Err(_) => forgo_kernel_copies(),
        }
    }
    Err(CopyRefused)
}

pub(crate) use copy_data as copy_code;

/// This process's memory, as the kernel copies it. A signal handler may read it, at any address. Nothing can be read
/// where a sandbox refuses the copy.
pub struct OwnMemory;

impl OwnMemory {
    /// Like `read`, for many reads in a row, which need not each ask who the caller is.
    #[inline]
    pub fn read_as(caller: impl FnOnce() -> Caller, address: u64, buffer: &mut [u8]) -> usize {
        // SAFETY: the kernel writes only initialised bytes.
        let room = unsafe { core::slice::from_raw_parts_mut(buffer.as_mut_ptr().cast(), buffer.len()) };
        copy_as(caller, address, room).unwrap_or(0)
    }
}

impl ProcessMemory for OwnMemory {
    #[inline]
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        Self::read_as(Caller::now, address, buffer)
    }
}

/// Fills `buffer` from `address`, unless that would fault. Unlike [`OwnMemory`], it works where the kernel will not copy.
///
/// # Safety
///
/// No other thread unmaps the memory meanwhile.
pub unsafe fn checked_copy(address: u64, buffer: &mut [u8]) -> Option<()> {
    // SAFETY: passed on to the caller.
    Reader::BY_KERNEL.copy(address, buffer).or_else(|| unsafe { Reader::in_place() }.copy(address, buffer))
}

/// Reads a module, either in place or through [`OwnMemory`]. Both ways check every address.
#[derive(Clone)]
pub(crate) struct Reader {
    /// The last page that was found readable, or `None` if the kernel copies.
    readable_page: Option<Cell<u64>>,
}

impl Reader {
    /// Safe for any memory at any time. It reads nothing where a sandbox refuses the copy.
    #[allow(clippy::declare_interior_mutable_const, reason = "it holds no cell")]
    pub const BY_KERNEL: Self = Self { readable_page: None };

    /// A reader that asks the kernel whether each page is readable, which costs a seventh of a copy.
    ///
    /// # Safety
    ///
    /// While the reader is used, no other thread unmaps the memory that it is asked for.
    pub unsafe fn in_place() -> Self {
        Self { readable_page: Some(Cell::new(u64::MAX)) }
    }

    #[inline]
    pub fn array<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.copy(address, &mut bytes).map(|()| bytes)
    }

    #[inline]
    pub fn word(&self, address: u64) -> Option<u64> {
        self.array(address).map(u64::from_le_bytes)
    }

    /// Reads a C string, never past the page in which it ends.
    pub fn path<'a>(&self, address: u64, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
        let room = buffer.len();
        let mut length = 0;
        while length < room {
            let next = address.wrapping_add(length as u64);
            let step = PAGE.wrapping_sub(next % PAGE).min(256) as usize;
            let chunk = buffer.get_mut(length..length.saturating_add(step).min(room))?;
            self.copy(next, chunk)?;
            if let Some(end) = chunk.iter().position(|&byte| byte == 0) {
                return buffer.get(..length.wrapping_add(end));
            }
            length = length.saturating_add(step);
        }
        None
    }
}

impl TableSource for Reader {
    fn copy(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        let length = buffer.len();
        let Some(readable_page) = &self.readable_page else {
            return (OwnMemory.read(address, buffer) == length).then_some(());
        };
        for page in (page_of(address)..address.checked_add(length as u64)?).step_by(PAGE as usize) {
            if page != readable_page.get() && !sys::is_readable(page) {
                return None;
            }
            readable_page.set(page);
        }
        // SAFETY: every page has been found readable, and the reader's maker promised that it stays so.
        unsafe { core::ptr::copy_nonoverlapping(address as *const u8, buffer.as_mut_ptr(), length) };
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use tickscope_unwind::Memory;

    use super::super::abi;
    use super::super::stack::TargetThread;
    use super::*;
    use crate::mapping::Mapping;
    use crate::memory::StackMemory;

    #[test]
    fn wild_addresses_read_as_nothing_by_every_method() {
        let mapping = Mapping::private(2 * abi::GUARD_BYTES).unwrap();
        // SAFETY: the mapping is this test's own, and its first page is writable.
        unsafe {
            mapping.at(abi::GUARD_BYTES - 8).cast::<u64>().write(42 << 56);
            mapping.guard(abi::GUARD_BYTES);
        }
        let last_word = mapping.at(abi::GUARD_BYTES - 8) as u64;
        // A read that runs into the guard gives the bytes before it.
        assert_eq!(OwnMemory.read(last_word, &mut [0; 16]), if kernel_copies() { 8 } else { 0 });
        for refused in [false, true] {
            COPY_IS_REFUSED.store(refused, Relaxed);
            let mut buffer = [MaybeUninit::uninit(); PAGE as usize];
            let mut memory = StackMemory::new(&TargetThread, 0, &mut buffer);
            // SAFETY: the mapping outlives the reader.
            let in_place = unsafe { Reader::in_place() };
            assert_eq!([memory.read(last_word), in_place.word(last_word)], [Some(42 << 56); 2]);
            assert_eq!(memory.read_code(last_word + 7), Some(42));
            for wild in [0, 1, last_word + 1, last_word + 8, 1 << 63, u64::MAX - 7, u64::MAX] {
                let words = [memory.read(wild), in_place.word(wild), Reader::BY_KERNEL.word(wild)];
                assert_eq!(words, [None; 3], "{wild:#x}");
            }
            // After a guess, only the kernel may read what another thread could unmap.
            memory.distrust();
            let expected = (kernel_copies()).then_some(42 << 56);
            assert_eq!([memory.read(last_word), Reader::BY_KERNEL.word(last_word)], [expected; 2]);
        }
    }
}
