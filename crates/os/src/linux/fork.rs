//! Running code in a forked child, and closing there the sockets that it must not keep: a server's would hold its port.

use std::net::TcpListener;
use std::os::fd::AsRawFd;
use std::sync::Once;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

/// The sockets to close in a child. Each slot is zero, or a [`socket_id`].
static SLOTS: [AtomicU64; 64] = [const { AtomicU64::new(0) }; 64];

/// Has `run` called in every child that is forked from now on.
///
/// # Safety
///
/// `run` is fit to be called in a child that has just been forked.
pub unsafe fn in_forked_children(run: unsafe extern "C" fn()) {
    // SAFETY: passed on to the caller.
    unsafe { libc::pthread_atfork(None, None, Some(run)) };
}

/// A socket's descriptor, and above it its inode. The program may close it and use its number for something else.
fn socket_id(descriptor: i32) -> Option<u64> {
    // SAFETY: zeros are a valid `stat`, and `fstat` only writes it.
    let status = unsafe {
        let mut status: libc::stat = std::mem::zeroed();
        if libc::fstat(descriptor, &mut status) != 0 {
            return None;
        }
        status
    };
    (status.st_mode & libc::S_IFMT == libc::S_IFSOCK).then_some(status.st_ino << 32 | descriptor as u64)
}

unsafe extern "C" fn close_sockets() {
    for slot in &SLOTS {
        let listed = slot.swap(0, SeqCst);
        if listed != 0 && socket_id(listed as i32) == Some(listed) {
            // SAFETY: the socket is ours, and the thread that owns it does not exist in the child.
            unsafe { libc::close(listed as i32) };
        }
    }
}

/// While this lives, a child closes the socket as it is forked. Both have to belong to a thread that never forks.
pub struct CloseOnFork(Option<&'static AtomicU64>);

impl CloseOnFork {
    pub fn new(socket: &TcpListener) -> Self {
        static WATCHING: Once = Once::new();
        // SAFETY: `close_sockets` makes only calls that are safe after a fork.
        WATCHING.call_once(|| unsafe { in_forked_children(close_sockets) });
        let Some(id) = socket_id(socket.as_raw_fd()) else { return Self(None) };
        for slot in &SLOTS {
            if slot.compare_exchange(0, id, SeqCst, SeqCst).is_ok() {
                return Self(Some(slot));
            }
        }
        Self(None)
    }
}

impl Drop for CloseOnFork {
    fn drop(&mut self) {
        if let Some(slot) = self.0 {
            slot.store(0, SeqCst);
        }
    }
}
