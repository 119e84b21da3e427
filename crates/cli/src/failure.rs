//! A [`Failure`] is how a command fails: with one line that says what to do, and an exit status.

use std::io::{self, BufWriter, Write};

use tickscope_text::{inert, reason, say};

pub struct Failure {
    message: String,
    list: Vec<String>,
    status: u8,
}

impl Failure {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), list: Vec::new(), status: 1 }
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self::new(message).with_status(2)
    }

    /// The first line of what clap has to say.
    pub fn of_option(error: &clap::Error) -> Self {
        Self::usage(error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: "))
    }

    pub fn with_status(self, status: u8) -> Self {
        Self { status, ..self }
    }

    /// Says which of several things it is about.
    pub fn about(self, subject: &dyn std::fmt::Display) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }

    /// Adds lines to show below the message.
    pub fn with_list(self, list: Vec<String>) -> Self {
        Self { list, ..self }
    }

    #[cfg(can_record)]
    pub fn into_message(self) -> String {
        self.message
    }

    /// Prints the failure, and returns the exit status.
    pub fn report(self) -> u8 {
        say(&self.message);
        for line in &self.list {
            let _ = writeln!(io::stderr(), "{}", inert(line));
        }
        self.status
    }
}

/// What to say when `place` could not be written.
pub fn cannot_write(place: &str, error: &io::Error) -> String {
    let remedy = match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            "free some space, or choose another disk with -o"
        }
        io::ErrorKind::FileTooLarge => "raise `ulimit -f`",
        io::ErrorKind::NotFound => "create its folder, or choose another file with -o",
        _ => "choose another file with -o",
    };
    format!("cannot write {place}: {}; {remedy}", reason(error))
}

/// A reader that has seen enough, as `head` does, is no failure.
pub fn finish_output(place: &str, outcome: io::Result<()>) -> Result<(), Failure> {
    match outcome {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::new(cannot_write(place, &error)))
        }
        _ => Ok(()),
    }
}

/// Runs `write` on buffered standard output, and turns its error into a failure.
pub fn to_standard_output(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Failure> {
    let mut out = BufWriter::new(io::stdout().lock());
    finish_output("standard output", write(&mut out).and_then(|()| out.flush()))
}

pub fn too_large(limit: tickscope_format::Limit) -> Failure {
    Failure::new(format!(
        "cannot show all of the recording: {limit}; choose a part with --from, --to or --thread"
    ))
}
