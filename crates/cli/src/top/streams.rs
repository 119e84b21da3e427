//! Keeping the program, and our own messages, off the terminal while the screen has it.

use std::fs::File;
use std::io::{self, IsTerminal, Seek};
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};

/// Those of the standard streams that were the terminal lead elsewhere meanwhile. What was written is shown when this is
/// dropped.
pub struct HeldStreams {
    written: File,
    originals: Vec<(RawFd, OwnedFd)>,
}

fn replace(stream: RawFd, with: &impl AsRawFd) {
    // SAFETY: the standard streams are ours to replace, and the other descriptor is open.
    unsafe { libc::dup2(with.as_raw_fd(), stream) };
}

impl HeldStreams {
    pub fn hold() -> io::Result<Self> {
        let mut held = Self { written: tempfile::tempfile()?, originals: Vec::new() };
        let (nothing, input, output, errors) =
            (File::open("/dev/null")?, io::stdin(), io::stdout(), io::stderr());
        for stream in
            [input.as_fd(), output.as_fd(), errors.as_fd()].into_iter().filter(IsTerminal::is_terminal)
        {
            let number = stream.as_raw_fd();
            held.originals.push((number, stream.try_clone_to_owned()?));
            replace(number, if number == libc::STDIN_FILENO { &nothing } else { &held.written });
        }
        Ok(held)
    }
}

impl Drop for HeldStreams {
    fn drop(&mut self) {
        for (stream, original) in &self.originals {
            replace(*stream, original);
        }
        _ = self.written.rewind().and_then(|()| io::copy(&mut self.written, &mut io::stdout()));
    }
}
