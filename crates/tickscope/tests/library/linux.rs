//! What the tests need of Linux, and what only it can show.

use std::ffi::{CStr, CString};
use std::ops::Range;
use std::sync::mpsc::channel;
use std::thread;
use std::time::Duration;

use tickscope::{ErrorKind, Frame, Sampler, Symbolizer, ThreadId, Timestamp};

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
    let _alone = crate::alone();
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

#[test]
fn a_symbolizer_lets_go_of_plugins_that_have_been_unloaded() {
    let (_turn, folder, mut symbolizer) = (crate::alone(), tempfile::tempdir().unwrap(), Symbolizer::new());
    // Returns the library, and what the loader knows of one of its functions.
    let open = |name: &CStr| {
        // SAFETY: the names end in zeros, and zeros are a valid `Dl_info`.
        unsafe {
            let (library, mut info) = (libc::dlopen(name.as_ptr(), libc::RTLD_NOW), std::mem::zeroed());
            assert!(libc::dladdr(libc::dlsym(library, c"_Unwind_GetIP".as_ptr()), &mut info) != 0);
            (library, info)
        }
    };
    // SAFETY: that library stays loaded, and so does its name.
    let original = unsafe { CStr::from_ptr(open(c"libgcc_s.so.1").1.dli_fname) }.to_str().unwrap();
    for turn in 0..100 {
        let path = folder.path().join(format!("plugin{turn}.so"));
        std::fs::copy(original, &path).unwrap();
        let (library, info) = open(&CString::new(path.to_str().unwrap()).unwrap());
        let word = tickscope_wire::event::Frame::new(info.dli_saddr as u64, true).0;
        // SAFETY: a frame is such a word, as the C library has it.
        let frame = unsafe { std::mem::transmute::<u64, Frame>(word) };
        assert_eq!(symbolizer.frame(frame, Timestamp::now())[0].name, "_Unwind_GetIP");
        // SAFETY: nothing uses it.
        unsafe { libc::dlclose(library) };
    }
    let files =
        std::fs::read_dir("/proc/self/fd").unwrap().flat_map(|entry| entry.unwrap().path().read_link());
    assert_eq!(files.filter(|file| file.starts_with(folder.path())).count(), 100 % 32);
}
