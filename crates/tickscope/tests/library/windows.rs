//! What the tests need of Windows, and what only it can show.

use std::ops::Range;

use tickscope::{Engine, ErrorKind, Options};

/// Builds a frame and calls its second argument.
pub const CALLER: &[u8] = b"\x55\x48\x89\xe5\x48\x83\xec\x20\xff\xd2\xc9\xc3";
pub const CALL: Range<u32> = 8..10;

pub fn install(code: &[u8]) -> u64 {
    unsafe extern "system" {
        fn VirtualAlloc(address: usize, bytes: usize, kind: u32, protection: u32) -> *mut u8;
    }
    // SAFETY: the page is new, committed, writable and executable, and is never freed.
    unsafe {
        let page = VirtualAlloc(0, 4096, 0x3000, 0x40);
        page.copy_from(code.as_ptr(), code.len());
        page as u64
    }
}

#[test]
fn engines_that_need_timers_are_refused() {
    let _alone = crate::alone();
    for engine in [Engine::Perf, Engine::CpuTimer] {
        assert_eq!(Options::new().engine(engine).start().unwrap_err().kind(), ErrorKind::Unsupported);
    }
}
