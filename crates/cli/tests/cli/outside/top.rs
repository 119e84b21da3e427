//! `tickscope top`, on a terminal of the test's own.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use tickscope_testkit::{Run, in_parallel, needs_perf, wait_until};

use super::running::Running;
use crate::built;

struct Terminal {
    keyboard: File,
    inner: File,
    child: Child,
    written: Vec<u8>,
}

impl Terminal {
    fn run(command: &mut Command) -> Self {
        let size = libc::winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 };
        let mut ends = [0; 2];
        // SAFETY: the pointers are to locals or null, the descriptors are new, and the closure's calls are safe after a fork.
        let (keyboard, inner) = unsafe {
            assert_eq!(
                libc::openpty(&mut ends[0], &mut ends[1], std::ptr::null_mut(), std::ptr::null(), &size),
                0
            );
            libc::fcntl(ends[0], libc::F_SETFL, libc::O_NONBLOCK);
            command.pre_exec(|| {
                // A shell has its background jobs ignore this.
                libc::signal(libc::SIGINT, libc::SIG_DFL);
                libc::setsid();
                libc::ioctl(0, libc::TIOCSCTTY, 0);
                Ok(())
            });
            (File::from_raw_fd(ends[0]), File::from_raw_fd(ends[1]))
        };
        let end = || inner.try_clone().unwrap();
        let child = command.env("NO_COLOR", "1").stdin(end()).stdout(end()).stderr(end()).spawn().unwrap();
        Self { keyboard, inner, child, written: Vec::new() }
    }

    fn text(&mut self) -> String {
        _ = self.keyboard.read_to_end(&mut self.written);
        String::from_utf8_lossy(&self.written).into_owned()
    }

    /// Presses keys, and waits for a screen of which `holds` is true. Its lines have single spaces between their words.
    #[track_caller]
    fn press(&mut self, keys: &str, holds: impl Fn(&[String]) -> bool) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        wait_until(&format!("the screen follows '{keys}'"), || {
            let text = self.text();
            let drawn = text.rsplit("\x1b[1;1H").next().unwrap().split("\x1b[K");
            let lines = drawn.map(|line| {
                line.strip_prefix('\x1b').map_or(line, |line| line.split_once('H').unwrap_or_default().1)
            });
            let lines = Vec::from_iter(lines.map(|line| Vec::from_iter(line.split_whitespace()).join(" ")));
            lines.len() > 24 && holds(&lines)
        });
    }

    /// Returns the exit status, and what was written after the screen was left.
    fn end(mut self) -> (Option<i32>, String) {
        wait_until("it has ended", || !self.text().is_empty() && self.child.try_wait().unwrap().is_some());
        // SAFETY: zeros are valid settings, and the pointer is to them.
        let settings = unsafe {
            let mut settings: libc::termios = std::mem::zeroed();
            libc::tcgetattr(self.inner.as_raw_fd(), &mut settings);
            settings
        };
        assert_eq!(settings.c_lflag & (libc::ECHO | libc::ICANON), libc::ECHO | libc::ICANON);
        let after = self.text().rsplit_once("\x1b[?1049l").expect("it leaves the screen").1.into();
        (self.child.wait().unwrap().code(), after)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        _ = (self.child.kill(), self.child.wait());
    }
}

/// The names in the table of functions.
fn functions(lines: &[String]) -> Vec<&str> {
    let rows = lines.iter().skip_while(|line| !line.contains("Function")).skip(1);
    rows.take_while(|line| line.contains('%')).filter_map(|line| line.split(' ').nth(2)).collect()
}

#[test]
fn the_keys_sort_filter_pause_and_save() {
    let Some(()) = needs_perf() else { return };
    let scratch = built("attached.c");
    let mut running = Running::attached(&scratch);
    running.tell("stuck");
    let mut terminal = Terminal::run(&mut scratch.tickscope(&format!("top --pid {}", running.pid())));
    terminal.press("", |lines| functions(lines).first() == Some(&"spin") && lines[4].contains(" spinner "));
    terminal.press("ss", |lines| {
        functions(lines).is_sorted() && lines.iter().any(|line| line.contains("▾Function"))
    });
    terminal.press("/SPINN\r", |lines| functions(lines) == ["spinning"]);
    terminal.press("/[q\r", |lines| lines.contains(&"No function matches the filter".into()));
    terminal.press("p", |lines| lines[1].starts_with("PAUSED"));
    terminal.press("w", |lines| lines[23].starts_with("Saved the last "));
    terminal.keyboard.write_all(b"q").unwrap();
    assert_eq!(terminal.end(), (Some(0), String::new()));
    assert!(scratch.folded("").directly(&["spinning", "spin"]) > 0);
    assert_eq!(running.finish(), "0 failures, 0 signals lost\n");
}

#[test]
fn a_program_keeps_its_output_and_its_status() {
    in_parallel();
    let scratch = crate::scratch();
    let script = "trap 'echo asked >&2; exit 7' INT; echo begun; while :; do :; done";
    let mut terminal = Terminal::run(scratch.tickscope("top -- sh -c").arg(script));
    terminal.press("", |lines| !functions(lines).is_empty());
    terminal.keyboard.write_all(b"\x03").unwrap();
    assert_eq!(terminal.end(), (Some(7), "begun\r\nasked\r\n".into()));
    assert!(!scratch.path("tickscope.tks").exists());
    scratch.tickscope("top -- true").run().refused(2, "top needs a terminal");
    scratch.tickscope("top --rate 0 -- true").run().refused(2, "give a whole number from 1");
}
