//! Reading another process's memory, and sharing an arena with the collector.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};

use tickscope_probe::{Mapping, kernel_copies};
use tickscope_unwind::ProcessMemory;
use tickscope_wire::{Arena, ArenaLayout};

use crate::linux::descriptor::check;

/// The most pieces that one call takes.
const MAX_PIECES: usize = 1024;

/// The memory of the process that has this thread.
#[derive(Clone, Copy)]
pub struct TaskMemory(pub u32);

impl TaskMemory {
    /// Fills `buffer` from pieces of one size, up to the first byte that cannot be read, and returns how far it got.
    pub fn gather(self, addresses: &[u64], piece_bytes: usize, buffer: &mut [u8]) -> usize {
        let mut filled = 0;
        for (addresses, part) in addresses.chunks(MAX_PIECES).zip(buffer.chunks_mut(MAX_PIECES * piece_bytes))
        {
            // The kernel's work is by the piece, so neighbours are joined.
            let runs = addresses.chunk_by(|&first, &second| first.wrapping_add(piece_bytes as u64) == second);
            let pieces =
                runs.map(|run| libc::iovec { iov_base: run[0] as _, iov_len: run.len() * piece_bytes });
            let copied = self.copy(&Vec::from_iter(pieces), part).unwrap_or(0);
            filled += copied;
            if copied < part.len() {
                break;
            }
        }
        filled
    }

    fn copy(self, pieces: &[libc::iovec], buffer: &mut [u8]) -> io::Result<usize> {
        // In the library, a seccomp filter may kill the callers of this.
        if !kernel_copies() {
            return Err(io::Error::from_raw_os_error(libc::EPERM));
        }
        let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
        // SAFETY: the kernel writes only to `buffer`, and checks the other process's addresses.
        let copied =
            unsafe { libc::process_vm_readv(self.0 as _, &local, 1, pieces.as_ptr(), pieces.len() as _, 0) };
        usize::try_from(copied).map_err(|_| io::Error::last_os_error())
    }

    /// Fails unless we may read it.
    pub fn check_allowed(self) -> io::Result<()> {
        match self.copy(&[libc::iovec { iov_base: std::ptr::null_mut(), iov_len: 1 }], &mut [0]) {
            Err(error) if error.raw_os_error() != Some(libc::EFAULT) => Err(error),
            _ => Ok(()),
        }
    }
}

impl ProcessMemory for TaskMemory {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        self.copy(&[libc::iovec { iov_base: address as _, iov_len: buffer.len() }], buffer).unwrap_or(0)
    }
}

/// One lane, since one thread writes. Its 2 MiB hold what 64 busy processors give between two polls.
pub fn arena_layout() -> ArenaLayout {
    ArenaLayout { lanes: 1, lane_words: 1 << 18, blocks: 0 }
}

/// The sampler's end of an arena.
pub struct SharedArena(Mapping);

impl SharedArena {
    /// The file is for the collector.
    pub fn new() -> io::Result<(Self, File)> {
        let layout = arena_layout();
        let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
        // SAFETY: the name is a C string, and the descriptor is new.
        let file = unsafe { File::from_raw_fd(check(libc::memfd_create(c"tickscope".as_ptr(), flags))?) };
        file.set_len(layout.bytes() as u64)?;
        // SAFETY: the descriptor is ours.
        check(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_ADD_SEALS, libc::F_SEAL_SHRINK) })?;
        let mapping = Mapping::shared(file.as_raw_fd() as usize, layout.bytes())
            .map_err(|errno| io::Error::from_raw_os_error(errno.0))?;
        Ok((Self(mapping), file))
    }

    /// For a collector in this process.
    pub fn private() -> Option<Self> {
        Mapping::private(arena_layout().bytes()).ok().map(Self)
    }

    pub fn view(&self) -> Arena<'_> {
        Arena::new(self.0.words(), arena_layout())
    }
}
