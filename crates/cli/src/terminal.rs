//! This file fits output to whoever reads it: colour, width and progress.

use std::fmt::Display;
use std::io::IsTerminal;
use std::time::{Duration, Instant};

use anstyle::{AnsiColor, Style};
use clap::ColorChoice;
use indicatif::{ProgressBar, ProgressStyle};
use tickscope_format::Contents;
use tickscope_text::counted;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

#[cfg(unix)]
use std::os::fd::AsFd as Stream;
#[cfg(windows)]
use std::os::windows::io::AsHandle as Stream;

/// Work that is done sooner than this shows no progress.
const PROGRESS_DELAY: Duration = Duration::from_millis(400);

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();

/// The style of a figure that is this share of the whole.
pub fn heat(share: f64) -> Style {
    match share {
        0.2.. => AnsiColor::Red.on_default(),
        0.05.. => AnsiColor::Yellow.on_default(),
        0.005.. => Style::new(),
        _ => DIM,
    }
}

#[derive(Clone, Copy)]
pub struct Screen {
    colour: bool,
    /// `None` where nothing should be cut, as in a pipe.
    pub width: Option<usize>,
}

impl Screen {
    pub fn of(stream: impl IsTerminal + Stream, choice: ColorChoice, width: Option<usize>) -> Self {
        let variable = |name: &str| std::env::var(name).unwrap_or_default();
        let is_terminal = stream.is_terminal();
        let suits = is_terminal
            && variable("NO_COLOR").is_empty()
            && variable("TERM") != "dumb"
            && crate::os::takes_colour();
        let colour = choice == ColorChoice::Always || (choice == ColorChoice::Auto && suits);
        let measured = terminal_size::terminal_size_of(stream).map(|(columns, _)| columns.0.into());
        Self { colour, width: width.or(measured) }
    }

    pub fn paint(self, style: Style, text: impl Display) -> String {
        if self.colour { format!("{style}{text}{style:#}") } else { text.to_string() }
    }

    /// Breaks text between words, for lines that begin in column `indent`.
    pub fn wrap(self, text: &str, indent: usize) -> String {
        let (mut wrapped, mut column) = (String::new(), indent);
        for word in text.split(' ') {
            if column > indent && self.width.is_some_and(|width| column + 1 + word.width() > width) {
                wrapped += &format!("\n{:indent$}", "");
                column = indent;
            } else if !wrapped.is_empty() {
                wrapped.push(' ');
                column += 1;
            }
            wrapped += word;
            column += word.width();
        }
        wrapped
    }
}

/// Cuts the middle out of text that is too wide: both ends of a name tell more than one.
pub fn fit(text: &str, width: usize) -> String {
    fn leading(characters: impl Iterator<Item = char>, mut room: usize) -> Vec<char> {
        let mut kept = Vec::new();
        for character in characters {
            let Some(left) = room.checked_sub(character.width().unwrap_or(0)) else { break };
            room = left;
            kept.push(character);
        }
        kept
    }
    if text.width() <= width {
        return text.to_owned();
    }
    let head = leading(text.chars(), width / 2);
    let tail = leading(text.chars().rev(), width.saturating_sub(1) / 2);
    head.into_iter().chain(['…']).chain(tail.into_iter().rev()).collect()
}

/// A time of the recording, as seconds since it began.
pub fn moment(contents: &Contents, time_ns: u64) -> String {
    format!("{:.3} s", time_ns.saturating_sub(contents.start.time_ns) as f64 / 1e9)
}

/// The line that ends a table whose last rows were left out.
pub fn more_rows(count: usize) -> String {
    format!("… and {}; `-n 0` shows all", counted(count as u64, "more row"))
}

/// A bar on standard error, if that is a terminal and the work takes long.
pub struct Progress {
    task: &'static str,
    began: Instant,
    bar: Option<ProgressBar>,
}

impl Progress {
    pub fn new(task: &'static str) -> Self {
        Self { task, began: Instant::now(), bar: None }
    }

    pub fn set(&mut self, share_done: f64) {
        if self.bar.is_none() && self.began.elapsed() < PROGRESS_DELAY {
            return;
        }
        let bar = self.bar.get_or_insert_with(|| {
            let style = ProgressStyle::with_template("{msg} {bar:30} {percent}%")
                .unwrap_or(ProgressStyle::default_bar());
            ProgressBar::new(1000).with_style(style).with_message(self.task)
        });
        bar.set_position((1000.0 * share_done) as u64);
    }

    /// Shows `step` in place of the task, or the task again.
    pub fn set_step(&mut self, step: Option<String>) {
        if let Some(bar) = &self.bar {
            bar.set_message(step.unwrap_or_else(|| self.task.into()));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some(bar) = &self.bar {
            bar.finish_and_clear();
        }
    }
}
