//! What the tests need of Linux, and what only it can show.

use std::ops::Range;
use std::sync::mpsc::channel;
use std::thread;
use std::time::Duration;

use tickscope::{ErrorKind, Frame, Sampler, ThreadId};

/// Builds a frame and calls its second argument.
pub const CALLER: &[u8] = match cfg!(target_arch = "aarch64") {
    true => b"\xfd\x7b\xbf\xa9\xfd\x03\x00\x91\x20\x00\x3f\xd6\xfd\x7b\xc1\xa8\xc0\x03\x5f\xd6",
    false => b"\x55\x48\x89\xe5\xff\xd6\x5d\xc3",
};
pub const CALL: Range<u32> = if cfg!(target_arch = "aarch64") { 8..12 } else { 4..6 };

pub fn install(code: &[u8]) -> u64 {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the page is new, and is never unmapped. Making it executable brings the instruction cache up to date.
    unsafe {
        let page = libc::mmap(std::ptr::null_mut(), 4096, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0);
        page.cast::<u8>().copy_from(code.as_ptr(), code.len());
        libc::mprotect(page, 4096, libc::PROT_READ | libc::PROT_EXEC);
        page as u64
    }
}

#[test]
fn a_thread_that_blocks_the_signal_is_told_from_one_that_is_stuck() {
    let failure = |thread, timeout| {
        Sampler::new().thread(thread, timeout, &mut [Frame::default(); 64]).err().map(|error| error.kind())
    };
    // A thread that blocks every signal there is looks like one that is stuck in a handler.
    for (mask, expected) in
        [(1_u64 << (libc::SIGURG - 1), ErrorKind::SignalBlocked), (u64::MAX, ErrorKind::TimedOut)]
    {
        let ((sender, receiver), (finish, finished)) = (channel(), channel::<()>());
        let blocker = thread::spawn(move || {
            // SAFETY: the mask has the eight bytes that the kernel is told of.
            unsafe { libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_BLOCK, &mask, 0, 8) };
            sender.send(ThreadId::current()).unwrap();
            finished.recv().ok()
        });
        assert_eq!(failure(receiver.recv().unwrap(), Duration::from_millis(30)), Some(expected));
        drop(finish);
        blocker.join().unwrap();
    }
}
