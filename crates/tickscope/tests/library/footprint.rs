//! While nothing is sampled, what a runtime lets go of does not pile up.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tickscope::{Code, Isolate, Options};

use crate::{LIVE_BYTES, alone};

/// More than the catalog keeps for naming samples afterwards.
const PIECES: u64 = 9000;

fn churn() {
    for turn in 0..PIECES {
        let _code = Code::builder("brief", 0x1000_0000 + turn * 64, 64).register().unwrap();
        let _label = tickscope::label("request", &turn.to_string());
        drop(Isolate::new("brief").enter());
    }
}

/// A leak of anything in `churn` would be far more than a byte a piece. A table that grows does so only now and then.
fn assert_flat(when: &str) {
    let mut growths = Vec::new();
    while growths.last().is_none_or(|&growth| growth > PIECES as isize) {
        assert!(growths.len() < 8, "{when}, memory grew by {growths:?}");
        std::thread::sleep(Duration::from_millis(150));
        let before = LIVE_BYTES.load(Relaxed);
        churn();
        growths.push(LIVE_BYTES.load(Relaxed) - before);
    }
}

#[test]
fn memory_is_flat_while_a_session_is_paused_and_after_it_has_ended() {
    let _turn = alone();
    let session = Options::new().start().unwrap();
    churn();
    session.pause().unwrap();
    assert_flat("in a pause");
    session.resume().unwrap();
    session.stop().unwrap();
    assert_flat("after the session");
}
