//! `tickscope record`, where nothing can be preloaded.

use std::ffi::OsString;

use crate::failure::Failure;

#[derive(clap::Args)]
#[command(after_help = "It needs Linux with glibc, on x86-64 or aarch64.")]
pub struct Arguments {
    #[arg(hide = true, trailing_var_arg = true, allow_hyphen_values = true)]
    words: Vec<OsString>,
}

pub fn run(_: &Arguments) -> Result<u8, Failure> {
    let remedy = if cfg!(windows) {
        "link the library into the program, and set TICKSCOPE_DIR"
    } else {
        "record there, and read the file here"
    };
    Err(Failure::new(format!("record needs Linux with glibc, on x86-64 or aarch64; {remedy}")))
}
