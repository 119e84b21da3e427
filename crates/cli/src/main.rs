//! This is the `tickscope` command. Each subcommand has a module with its `Arguments` and its `run`.

mod annotate;
mod debuginfod;
mod diff;
#[cfg(can_record)]
mod dump;
mod export;
mod failure;
mod folding;
mod import;
mod input;
mod manuals;
mod metrics;
#[cfg_attr(can_record, path = "os/linux.rs")]
#[cfg_attr(not(can_record), path = "os/other.rs")]
mod os;
mod output;
mod page;
#[cfg_attr(not(can_record), path = "record/absent.rs")]
mod record;
mod report;
#[cfg(can_record)]
mod sampler;
mod serving;
mod terminal;
#[cfg(can_record)]
mod top;
mod values;
mod view;

use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand};

use crate::failure::Failure;

/// A sampling profiler for language runtimes and native programs.
#[derive(Parser)]
#[command(
    name = "tickscope",
    version,
    max_term_width = 110,
    after_help = "Start with: tickscope record -- PROGRAM [ARGS...]"
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Record where a program and its children spend their time, from its start or while it runs
    Record(Box<record::Arguments>),
    /// Print the stack of every thread of a running process
    #[cfg(can_record)]
    Dump(dump::Arguments),
    /// Show the hottest functions and threads of a program while it runs
    #[cfg(can_record)]
    Top(top::Arguments),
    /// Show a recording as a table or a tree
    Report(report::Arguments),
    /// Write a recording in another tool's format
    Export(export::Arguments),
    /// Show a function's instructions, with the time at each
    Annotate(annotate::Arguments),
    /// Show a recording in the browser
    View(view::Arguments),
    /// Rank what grew and shrank between two recordings
    Diff(diff::Arguments),
    /// Turn a perf.data into a recording
    Import(import::Arguments),
    /// Write the man pages and shell completions of a release archive
    #[command(hide = true)]
    WriteManuals { prefix: std::path::PathBuf },
    /// Sample other processes for the tickscope that started this one
    #[cfg(can_record)]
    #[command(hide = true)]
    Sampler(sampler::Arguments),
}

fn main() -> ExitCode {
    os::prepare();
    #[cfg(can_record)]
    tickscope_probe::learn_clock();
    let outcome = match Arguments::try_parse() {
        Ok(arguments) => run(arguments.command),
        Err(error) if error.kind() == ErrorKind::ValueValidation => Err(Failure::of_option(&error)),
        Err(error) => error.exit(),
    };
    ExitCode::from(outcome.unwrap_or_else(Failure::report))
}

/// Returns the exit status, which for `record` is the program's.
fn run(command: Command) -> Result<u8, Failure> {
    match command {
        Command::Record(arguments) => return record::run(&arguments),
        #[cfg(can_record)]
        Command::Dump(arguments) => dump::run(&arguments)?,
        #[cfg(can_record)]
        Command::Sampler(arguments) => sampler::run(&arguments)?,
        #[cfg(can_record)]
        Command::Top(arguments) => return top::run(&arguments),
        Command::Report(arguments) => report::run(&arguments)?,
        Command::Export(arguments) => export::run(&arguments)?,
        Command::Annotate(arguments) => annotate::run(arguments)?,
        Command::View(arguments) => view::run(&arguments)?,
        Command::Diff(arguments) => diff::run(&arguments)?,
        Command::Import(arguments) => import::run(&arguments)?,
        Command::WriteManuals { prefix } => manuals::write(Arguments::command(), &prefix)?,
    }
    Ok(0)
}
