//! The tool itself. `commands` and `save` drive a `session`, which joins the `tracee`, its `modules` and a stopped `thread`.

mod commands;
mod elf;
mod hide;
mod modules;
mod options;
mod save;
mod session;
mod thread;
mod tracee;

use options::{Command, Options};

pub fn run(arguments: &[String]) -> Result<(), Box<dyn std::error::Error>> {
    let options = Options::parse(arguments)?;
    let mut session = session::Session::start(&options)?;
    match options.command {
        Command::Sample => commands::sample(&mut session, &options),
        Command::Step => commands::step(&mut session, &options),
        Command::Save => save::save(&mut session, &options),
    }
}
