//! `tickscope dump`, which prints the stack that every thread of a process has now.

mod print;
mod take;

use std::path::PathBuf;

use tickscope_symbols::SymbolReader;

pub use self::print::{write_json, write_text};
pub use self::take::take;
use crate::failure::{Failure, to_standard_output};
use crate::sampler::process_id;

#[derive(clap::Args)]
pub struct Arguments {
    /// The process to look at
    #[arg(short, long, value_name = "PID", allow_negative_numbers = true, value_parser = process_id)]
    pid: u32,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Unfold the runtime's own frames
    #[arg(long)]
    show_runtime: bool,
    /// Also look here for separate debug files; may be repeated
    #[arg(long, value_name = "DIR")]
    debug_dir: Vec<PathBuf>,
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let dump =
        take(arguments.pid, &mut SymbolReader::new(arguments.debug_dir.clone()), arguments.show_runtime)?;
    let write = if arguments.json { write_json } else { write_text };
    to_standard_output(|out| write(&[dump], out))
}
