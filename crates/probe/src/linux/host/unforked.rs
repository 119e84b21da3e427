//! Descriptors that a forked child must not keep, such as a server's socket, which would hold on to its port.

use std::net::TcpListener;
use std::os::fd::AsRawFd;
use std::sync::Once;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

/// Each is zero, or an [`entry`].
static SLOTS: [AtomicU64; 64] = [const { AtomicU64::new(0) }; 64];

/// A socket's descriptor, and above it its inode. The program may close it and use its number for something else.
fn entry(descriptor: i32) -> Option<u64> {
    // SAFETY: zeros are a valid `stat`, and `fstat` only writes it.
    let status = unsafe {
        let mut status: libc::stat = std::mem::zeroed();
        (libc::fstat(descriptor, &mut status) == 0).then_some(status)?
    };
    (status.st_mode & libc::S_IFMT == libc::S_IFSOCK).then_some(status.st_ino << 32 | descriptor as u64)
}

unsafe extern "C" fn in_child() {
    for listed in SLOTS.iter().map(|slot| slot.swap(0, SeqCst)).filter(|&listed| listed != 0) {
        if entry(listed as i32) == Some(listed) {
            // SAFETY: it is ours, and the thread that owns it does not exist in the child.
            unsafe { libc::close(listed as i32) };
        }
    }
}

/// While this lives, a child closes the socket as it is forked. Both have to belong to a thread that never forks.
pub struct Unforked(Option<&'static AtomicU64>);

impl Unforked {
    pub fn new(socket: &TcpListener) -> Self {
        static WATCHING: Once = Once::new();
        // SAFETY: `in_child` makes only calls that are safe after a fork.
        WATCHING.call_once(|| unsafe { super::in_forked_children(in_child) });
        Self(entry(socket.as_raw_fd()).and_then(|entry| {
            SLOTS.iter().find(|slot| slot.compare_exchange(0, entry, SeqCst, SeqCst).is_ok())
        }))
    }
}

impl Drop for Unforked {
    fn drop(&mut self) {
        self.0.into_iter().for_each(|slot| slot.store(0, SeqCst));
    }
}
