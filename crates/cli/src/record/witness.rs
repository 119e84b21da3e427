//! Telling a signal that was sent to our whole process group from one that was sent to us alone.
//!
//! The program gets the first kind by itself, and we have to pass on only the second. A signal does not say which it is. So
//! a second process of ours waits in the group, and whatever reaches it too has reached the program.

use std::ffi::{CStr, c_char};
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use super::signals::{Received, SignalQueue};

const NAME: &CStr = c"signal-witness";
/// The witness answers at once, unless something has stopped it.
const TIMEOUT: Duration = Duration::from_secs(1);

pub struct Witness {
    pid: libc::pid_t,
    socket: UnixStream,
}

impl Witness {
    /// Call it before any thread is started, with the queue's signals blocked. `program_words` is how many words at the
    /// end of our command line are the program's.
    pub fn start(queue: &SignalQueue, program_words: usize) -> io::Result<Self> {
        let (socket, own_end) = UnixStream::pair()?;
        socket.set_read_timeout(Some(TIMEOUT))?;
        // SAFETY: there is no other thread, so the child can do anything. It never returns.
        match unsafe { libc::fork() } {
            ..0 => Err(io::Error::last_os_error()),
            0 => {
                drop(socket);
                rename(program_words);
                let _ = answer(own_end, queue);
                // SAFETY: it takes no pointer.
                unsafe { libc::_exit(0) }
            }
            pid => Ok(Self { pid, socket }),
        }
    }

    /// The signals that have reached the group since the last call, each as its number and its sender.
    pub fn take_seen(&mut self) -> Vec<(i32, u32)> {
        let (mut seen, mut message) = (Vec::new(), [0; 8]);
        let is_asked = self.socket.write_all(&[0]).is_ok();
        while is_asked && self.socket.read_exact(&mut message).is_ok() && message != [0; 8] {
            let word = u64::from_ne_bytes(message);
            seen.push((word as i32, (word >> 32) as u32));
        }
        seen
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        // SAFETY: these take no pointer but a null one. Until it is reaped, a child's id is nobody else's.
        unsafe {
            if libc::waitpid(self.pid, std::ptr::null_mut(), libc::WNOHANG) == 0 {
                libc::kill(self.pid, libc::SIGKILL);
                libc::waitpid(self.pid, std::ptr::null_mut(), 0);
            }
        }
    }
}

/// Runs until the other end is closed, which also happens if `tickscope` is killed.
fn answer(mut socket: UnixStream, queue: &SignalQueue) -> io::Result<()> {
    loop {
        socket.read_exact(&mut [0])?;
        // A `signalfd` gives the signals of whoever reads it.
        while let Some(Received { number, sender, .. }) = queue.next() {
            socket.write_all(&(number as u64 | u64::from(sender) << 32).to_ne_bytes())?;
        }
        socket.write_all(&[0; 8])?;
    }
}

/// `pkill` has to find the witness when it finds the program, and not when it finds only `tickscope`. So our words on its
/// command line are blanked, and the program's stay.
fn rename(program_words: usize) {
    unsafe extern "C" {
        static program_invocation_name: *mut c_char;
    }
    let words = std::env::args_os();
    let own_words = words.len().saturating_sub(program_words);
    let length: usize = words.take(own_words).map(|word| word.len() + 1).sum();
    // SAFETY: the name is a C string. The kernel lays the words end to end in writable memory, from the first on, and
    // nothing in this process reads them again.
    let ours = unsafe {
        libc::prctl(libc::PR_SET_NAME, NAME.as_ptr());
        std::slice::from_raw_parts_mut(program_invocation_name.cast::<u8>(), length.saturating_sub(1))
    };
    ours.fill(b' ');
    for (place, &byte) in ours.iter_mut().zip(NAME.to_bytes()) {
        *place = byte;
    }
}
