//! Stopping the builds that CI runs beside the tests, for a test that needs idle processors.

use std::sync::Mutex;

static HELD: Mutex<u32> = Mutex::new(0);

/// The process group in `PAUSED_FOR_TESTS`, if there is one, is stopped for as long as any of these lives.
pub struct Pause(());

fn tell(signal: i32) {
    if let Some(group) = std::env::var("PAUSED_FOR_TESTS").ok().and_then(|number| number.parse::<i32>().ok())
    {
        // SAFETY: it takes no pointer.
        unsafe { libc::killpg(group, signal) };
    }
}

impl Pause {
    pub fn begin() -> Self {
        let mut held = HELD.lock().expect("no panic under it");
        *held += 1;
        tell(libc::SIGSTOP);
        Self(())
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        let mut held = HELD.lock().expect("no panic under it");
        *held -= 1;
        if *held == 0 {
            tell(libc::SIGCONT);
        }
    }
}
