//! `tickscope top`, which shows the hottest functions and threads while a program runs. It is `record` with a screen in place
//! of a file.

mod figures;
mod screen;
mod streams;
mod view;

use std::cell::RefCell;
use std::ffi::OsString;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use clap::{Args, FromArgMatches};
use tickscope_live::Program;
use tickscope_text::{reason, say};

use self::screen::Screen;
use self::streams::HeldStreams;
use crate::failure::Failure;
use crate::output::DEFAULT_FILE;
use crate::record::{self, Watcher};
use crate::sampler::process_id;

#[derive(clap::Args)]
#[command(
    override_usage = "tickscope top [OPTIONS] --pid PID\n       tickscope top [OPTIONS] -- PROGRAM [ARGS]..."
)]
pub struct Arguments {
    /// The running process to watch, with its children
    #[arg(short, long, value_name = "PID", allow_negative_numbers = true, value_parser = process_id, conflicts_with = "command")]
    pid: Option<u32>,
    /// Samples per second of each thread's time, up to 10000
    #[arg(long, value_name = "HZ", default_value = "1000", allow_negative_numbers = true)]
    rate: String,
    /// The time to sample
    #[arg(long, value_parser = ["cpu", "wall"], default_value = "cpu")]
    clock: String,
    /// Where the key w saves the recent samples; an earlier file is kept as FILE.old
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_FILE)]
    output: PathBuf,
    /// Unfold the runtime's own frames
    #[arg(long)]
    show_runtime: bool,
    /// Also look here for separate debug files; may be repeated
    #[arg(long, value_name = "DIR")]
    debug_dir: Vec<PathBuf>,
    /// The program and its arguments; what it prints to the terminal is shown at the end
    #[arg(value_name = "PROGRAM", required_unless_present = "pid", trailing_var_arg = true)]
    command: Vec<OsString>,
}

struct Top {
    output: PathBuf,
    is_attached: bool,
    streams: RefCell<Option<HeldStreams>>,
    screen: RefCell<Option<Screen>>,
}

impl Watcher for Top {
    fn start(&self, program: Arc<Program>) {
        match Screen::open(program, self.output.clone(), self.is_attached) {
            Ok(screen) => _ = self.screen.replace(Some(screen)),
            Err(error) => {
                self.streams.take();
                say(format!(
                    "cannot use the terminal: {}; press Ctrl-C, and use `tickscope record`",
                    reason(&error)
                ));
            }
        }
    }

    fn stop(&self) {
        drop(self.screen.take());
        drop(self.streams.take());
    }
}

/// Returns the exit status, as `record` does.
pub fn run(arguments: &Arguments) -> Result<u8, Failure> {
    let mut recording = record_arguments(arguments)?;
    if !std::io::IsTerminal::is_terminal(&std::io::stdout()) {
        return Err(Failure::usage(
            "top needs a terminal; in a script, use `tickscope record --duration SECONDS`",
        ));
    }
    let streams = HeldStreams::hold().map_err(|error| {
        Failure::new(format!(
            "cannot keep the program's output: {}; set TMPDIR to a folder of yours",
            reason(&error)
        ))
    })?;
    let top = Rc::new(Top {
        output: arguments.output.clone(),
        is_attached: arguments.pid.is_some(),
        streams: Some(streams).into(),
        screen: None.into(),
    });
    recording.live.watcher = Some(top.clone());
    let status = record::run(&recording);
    top.stop();
    status
}

fn record_arguments(arguments: &Arguments) -> Result<record::Arguments, Failure> {
    let Arguments { pid, rate, clock, .. } = arguments;
    let mut words = Vec::from(
        ["top", "--quiet", "--output=/dev/null", "--rate", rate, "--clock", clock].map(OsString::from),
    );
    words.push(pid.map_or("--".into(), |pid| format!("--pid={pid}").into()));
    words.extend(arguments.command.iter().cloned());
    let matches = record::Arguments::augment_args(clap::Command::new("top")).try_get_matches_from(words);
    let mut recording = matches
        .and_then(|matches| record::Arguments::from_arg_matches(&matches))
        .map_err(|error| Failure::of_option(&error))?;
    (recording.show_runtime, recording.debug_dir) = (arguments.show_runtime, arguments.debug_dir.clone());
    Ok(recording)
}
