//! Waits for a `Mutex` of Rust's, beside a thread that waits on a `Condvar`.

use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};

static LOCK: Mutex<()> = Mutex::new(());

#[inline(never)]
fn wants_lock() {
    let began = Instant::now();
    drop(LOCK.lock());
    println!("truth wants_lock {}", began.elapsed().as_nanos());
}

fn main() {
    std::thread::spawn(|| drop(Condvar::new().wait(Mutex::new(()).lock().unwrap())));
    let held = LOCK.lock();
    let waiter = std::thread::spawn(wants_lock);
    std::thread::sleep(Duration::from_millis(600));
    drop(held);
    waiter.join().unwrap();
}
