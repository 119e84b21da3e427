//! This file has what the commands that read recordings need of any system but Linux.

use std::ffi::{OsStr, OsString};
use std::process::Command;

pub fn prepare() {}

/// Windows' older console has to be asked.
pub fn takes_colour() -> bool {
    anstyle_query::windows::enable_ansi_colors().unwrap_or(true)
}

/// The program that opens an address.
pub fn opener() -> Option<OsString> {
    match std::env::consts::OS {
        "windows" => Some("rundll32".into()),
        "macos" => Some("open".into()),
        _ => std::env::var_os("DISPLAY").map(|_| "xdg-open".into()),
    }
}

pub fn browser(program: &OsStr) -> Command {
    let mut command = Command::new(program);
    if program == "rundll32" {
        command.arg("url.dll,FileProtocolHandler");
    }
    command
}

/// Nothing holds Ctrl-C back here.
pub fn is_stop_pending() -> bool {
    false
}

/// Waits for Ctrl-C, which ends the process.
pub struct Stop;

impl Stop {
    pub fn catch() -> Self {
        Self
    }

    pub fn wait(&self) {
        loop {
            std::thread::park();
        }
    }
}
