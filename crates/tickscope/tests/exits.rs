//! `exit` from one thread while the main thread is at work. It has no harness, because that keeps the main thread for itself.

use std::process::{Command, exit};
use std::sync::mpsc::channel;
use std::thread::{sleep, spawn};
use std::time::Duration;

use tickscope::{Profile, Session};
use tickscope_testkit::burn;

const CASES: [&str; 3] = ["busy", "started-elsewhere", "stopping"];
const STATUS: i32 = 3;

/// It keeps the process going after Rust's own clean-up, as a slow exit handler would.
extern "C" fn linger() {
    sleep(Duration::from_millis(50));
}

fn run(case: &str) -> Result<(), Box<dyn std::error::Error>> {
    let session = match case {
        "started-elsewhere" => spawn(Session::from_env).join().map_err(|_| "no session")??,
        _ => Session::from_env()?,
    };
    // A session that is being stopped must not get the time to finish.
    if case != "stopping" {
        // SAFETY: the function is a safe one, and cannot unwind.
        unsafe { libc::atexit(linger) };
    }
    let (tell, told) = channel();
    spawn(move || {
        let _ = told.recv();
        sleep(Duration::from_millis(2));
        exit(STATUS)
    });
    burn(200);
    tell.send(())?;
    if case == "stopping" {
        drop(session);
    }
    loop {
        burn(10);
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    if let Ok(case) = std::env::var("CASE") {
        return run(&case);
    }
    for case in CASES {
        let folder = tempfile::tempdir()?;
        let mut command = Command::new(std::env::current_exe()?);
        let status = command.env("CASE", case).env("TICKSCOPE_DIR", folder.path()).status()?;
        assert_eq!(status.code(), Some(STATUS), "{case}: {status}");
        let file = std::fs::read_dir(folder.path())?.next().ok_or(format!("{case}: no profile"))??;
        assert!(Profile::open(file.path())?.sample_count() > 0, "{case}");
    }
    Ok(())
}
