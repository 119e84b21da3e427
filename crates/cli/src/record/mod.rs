//! `tickscope record`: record a program that it starts, or a process that is running, and sum up.

mod agent;
mod arguments;
mod attach;
mod child;
mod cost;
mod inherited;
mod launch;
mod live;
mod placement;
mod preflight;
mod recording;
mod relay;
mod rotation;
mod settings;
mod signals;
mod summary;
mod witness;

pub use self::arguments::Arguments;
pub use self::live::Watcher;
use crate::failure::Failure;

/// Returns the exit status, which is that of the program if we started it.
pub fn run(arguments: &Arguments) -> Result<u8, Failure> {
    if let Some(folder) = arguments.debug_dir.iter().find(|folder| !folder.is_dir()) {
        return Err(Failure::usage(format!(
            "--debug-dir {} is not a folder; check the path",
            folder.display()
        )));
    }
    tickscope_os::background::share_one_heap();
    match arguments.pid {
        Some(_) if !arguments.command.is_empty() => {
            Err(Failure::usage("give either --pid or a program to start, and not both"))
        }
        Some(pid) => attach::run(arguments, pid).map(|()| 0),
        None => launch::run(arguments),
    }
}
