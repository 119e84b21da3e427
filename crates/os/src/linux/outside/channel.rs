//! The socket between the collector and the sampler. Neither end ever waits for the other to read.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::time::Duration;

use tickscope_probe::handover::send_with_file;

use super::messages::Message;
use crate::linux::descriptor::check;
use crate::linux::listener::receive_with_file;

const NUMBER_BYTES: usize = 5 * 8;
const MAX_MESSAGE_BYTES: usize = 8192;

pub struct Channel(OwnedFd);

impl Channel {
    /// The second is the other end, which is to be the sampler's standard input.
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        let kind = libc::SOCK_SEQPACKET | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
        let mut ends = [0; 2];
        // SAFETY: there is room for two descriptors, which are new.
        unsafe {
            check(libc::socketpair(libc::AF_UNIX, kind, 0, ends.as_mut_ptr()))?;
            Ok((Self(OwnedFd::from_raw_fd(ends[0])), OwnedFd::from_raw_fd(ends[1])))
        }
    }

    pub fn standard_input() -> io::Result<Self> {
        io::stdin().as_fd().try_clone_to_owned().map(Self)
    }

    /// It fails with `WouldBlock` if the other end is far behind.
    pub fn send(&self, message: &impl Message, file: Option<&File>) -> io::Result<()> {
        let (numbers, text) = message.to_parts();
        let bytes = [numbers.map(u64::to_le_bytes).as_flattened(), text.as_bytes()].concat();
        send_with_file(self.0.as_raw_fd() as usize, &bytes, file.map(|file| file.as_raw_fd() as usize))
            .map_err(|errno| io::Error::from_raw_os_error(errno.0))
    }

    /// `None` if nothing has come. It fails once the other end has gone.
    pub fn receive<M: Message>(&self) -> io::Result<Option<(M, Option<File>)>> {
        let mut bytes = [0; MAX_MESSAGE_BYTES];
        let (length, file) = match receive_with_file(&self.0, &mut bytes) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
            received => received?,
        };
        let (numbers, text) =
            bytes[..length].split_at_checked(NUMBER_BYTES).ok_or(io::ErrorKind::UnexpectedEof)?;
        let numbers = std::array::from_fn(|index| u64::from_le_bytes(numbers.as_chunks().0[index]));
        let message = M::from_parts((numbers, String::from_utf8_lossy(text).into_owned()));
        Ok(Some((message.ok_or(io::ErrorKind::InvalidData)?, file)))
    }

    /// Waits until there is something to receive, or the time is up.
    pub fn wait(&self, timeout: Duration) {
        let mut watched = libc::pollfd { fd: self.0.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        // SAFETY: the pointer is to one local entry.
        unsafe { libc::poll(&mut watched, 1, timeout.as_millis() as _) };
    }
}
