//! What a program lets go of does not pile up, whatever its sessions have done.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Barrier};
use std::time::Duration;

use tickscope::{Code, Isolate, Options};

use crate::{LIVE_BYTES, alone};

/// More than the catalog keeps for naming samples afterwards.
const PIECES: u64 = 9000;

fn churn() {
    static LINES: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(1);
    for turn in 0..PIECES {
        let _code = Code::builder("brief", 0x1000_0000 + turn * 64, 64).register().unwrap();
        let _label = tickscope::label("request", &turn.to_string());
        drop(Isolate::new("brief").enter());
        tickscope::Function::new("eval", "", LINES.fetch_add(1, Relaxed)).retire();
    }
}

/// A leak shows in every round, and a table that grows only in some.
fn assert_flat(when: &str, round: impl Fn()) {
    let mut growths = Vec::new();
    while growths.last().is_none_or(|&growth| growth > 2000) {
        assert!(growths.len() < 8, "{when}, memory grew by {growths:?}");
        std::thread::sleep(Duration::from_millis(150));
        let before = LIVE_BYTES.load(Relaxed);
        round();
        growths.push(LIVE_BYTES.load(Relaxed) - before);
    }
}

#[test]
fn memory_is_flat_while_a_session_is_paused_and_after_it_has_ended() {
    let _turn = alone();
    let session = Options::new().start().unwrap();
    churn();
    session.pause().unwrap();
    assert_flat("in a pause", churn);
    session.resume().unwrap();
    session.stop().unwrap();
    assert_flat("after the session", churn);
}

#[test]
#[cfg(target_os = "linux")]
fn memory_is_flat_in_a_child_that_is_forked_during_a_session() {
    let _turn = alone();
    let session = Options::new().start().unwrap();
    drop(session.snapshot());
    let mut status = 0;
    // SAFETY: glibc's allocator works in the child, which never returns.
    unsafe {
        match libc::fork() {
            0 => libc::_exit(std::panic::catch_unwind(|| assert_flat("in the child", churn)).is_err().into()),
            child => assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0)),
        }
    }
}

#[test]
fn threads_that_end_during_a_pause_are_forgotten() {
    let _turn = alone();
    let session = Options::new().window(1).start().unwrap();
    let isolate = Arc::new(Isolate::new("shared"));
    session.pause().unwrap();
    assert_flat("as threads came and went", || {
        session.resume().unwrap();
        let barrier = Arc::new(Barrier::new(151));
        let threads = Vec::from_iter((0..150).map(|_| {
            let (barrier, isolate) = (Arc::clone(&barrier), Arc::clone(&isolate));
            std::thread::spawn(move || {
                tickscope::register_thread();
                // This has it announce itself, sampled or not.
                drop(isolate.enter());
                barrier.wait();
                barrier.wait();
            })
        }));
        barrier.wait();
        session.pause().unwrap();
        std::thread::sleep(Duration::from_millis(200));
        barrier.wait();
        threads.into_iter().for_each(|thread| thread.join().unwrap());
    });
}

#[test]
fn sessions_that_take_turns_use_their_tables_of_blocks_again() {
    let _turn = alone();
    let table = |blocks| {
        let _session = Options::new().heap_interval(1 << 19).heap_blocks(blocks).start().unwrap();
        tickscope_probe::heap::blocks().unwrap().words().as_ptr()
    };
    let [first, second, third] = [1000, 2000, 3000].map(table);
    assert!(first != second && second != third);
    assert_eq!([2000, 1000, 3000, 3000].map(table), [second, first, third, third]);
}
