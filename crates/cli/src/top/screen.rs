//! The thread that has the terminal: it draws the view, reads keys, and brings the figures up to date.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use clap::ColorChoice;
use crossterm::event::{self, Event};
use crossterm::terminal::{self, Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{cursor, execute, queue};
use tickscope_analysis::model::{Filter, Profile};
use tickscope_live::Program;
use tickscope_recorder::Tap;
use tickscope_text::{duration, reason, say};

use super::figures::{Figures, Window};
use super::view::{Action, View};
use crate::failure::cannot_write;
use crate::output::Output;

const UPDATE_INTERVAL: Duration = Duration::from_secs(1);
const FIRST_UPDATE: Duration = Duration::from_millis(300);
/// How soon the thread notices a new size, or that it is to end.
const KEY_TIMEOUT: Duration = Duration::from_millis(100);

/// Dropping it gives the terminal back as it was.
pub struct Screen {
    terminal: File,
    is_ending: Arc<AtomicBool>,
    thread: Option<JoinHandle<io::Result<()>>>,
}

struct Session {
    terminal: File,
    program: Arc<Program>,
    tap: Tap,
    cut_ns: u64,
    window: Window,
    view: View,
    output: PathBuf,
    is_attached: bool,
    has_asked_to_end: bool,
    drawn: Vec<String>,
}

impl Screen {
    pub fn open(program: Arc<Program>, output: PathBuf, is_attached: bool) -> io::Result<Self> {
        let terminal = File::options().write(true).open("/dev/tty")?;
        let (tap, cut_ns) = program.now(|feed, now_ns| {
            feed.keep_recent();
            (feed.open_time(now_ns), now_ns)
        });
        let mut view = View::default();
        (view.title, view.is_wall) =
            (format!("tickscope top: {}", program.start.command.join(" ")), program.start.wall_clock);
        let mut session = Session {
            terminal: terminal.try_clone()?,
            program,
            tap,
            cut_ns,
            window: Window::default(),
            view,
            output,
            is_attached,
            has_asked_to_end: false,
            drawn: Vec::new(),
        };
        terminal::enable_raw_mode()?;
        let mut screen = Self { terminal, is_ending: Arc::default(), thread: None };
        execute!(screen.terminal, EnterAlternateScreen, cursor::Hide)?;
        let is_ending = Arc::clone(&screen.is_ending);
        // Without the terminal, nobody could end us.
        let run = move || session.run(&is_ending).inspect_err(|_| session.ask_to_end());
        screen.thread = Some(std::thread::Builder::new().spawn(run)?);
        Ok(screen)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.is_ending.store(true, Relaxed);
        let outcome = self.thread.take().map(JoinHandle::join);
        _ = execute!(self.terminal, cursor::Show, LeaveAlternateScreen);
        _ = terminal::disable_raw_mode();
        if let Some(Ok(Err(error))) = outcome {
            say(format!("cannot go on showing the profile: {}", reason(&error)));
        }
    }
}

impl Session {
    fn run(&mut self, is_ending: &AtomicBool) -> io::Result<()> {
        let mut due = Instant::now() + FIRST_UPDATE;
        while !is_ending.load(Relaxed) {
            self.draw()?;
            if event::poll(KEY_TIMEOUT)?
                && let Event::Key(key) = event::read()?
            {
                match self.view.press(key) {
                    Some(Action::Save) => self.view.message = save(&self.program, &self.output),
                    Some(Action::Quit) => self.ask_to_end(),
                    None => {}
                }
            }
            if Instant::now() >= due {
                self.update()?;
                due = Instant::now() + UPDATE_INTERVAL;
            }
        }
        Ok(())
    }

    fn update(&mut self) -> io::Result<()> {
        let (samples, now_ns) = self.program.now(|feed, now_ns| (feed.cut_time(self.tap, now_ns), now_ns));
        let recording = self.program.symbolize(samples.ok_or(io::ErrorKind::NotFound)?)?;
        let filter = Filter { fold_runtime: !self.program.shows_runtime, ..Filter::default() };
        let profile = Profile::build(&recording, &filter, &mut |_| {}).map_err(io::Error::other)?;
        self.window.push(Figures::of(&profile, now_ns - std::mem::replace(&mut self.cut_ns, now_ns)));
        if !self.view.is_paused {
            self.view.figures = self.window.sum();
        }
        Ok(())
    }

    fn draw(&mut self) -> io::Result<()> {
        // A terminal that has never been told its size has none.
        let (width, height) =
            Some(terminal::size()?).filter(|&(width, height)| width > 0 && height > 0).unwrap_or((80, 24));
        let colours = crate::terminal::Screen::of(self.terminal.try_clone()?, ColorChoice::Auto, None);
        // Writing in the last column would wrap on some terminals.
        let lines = self.view.lines(usize::from(width) - 1, height.into());
        let lines = Vec::from_iter(lines.into_iter().map(|(style, text)| colours.paint(style, text)));
        if lines == self.drawn {
            return Ok(());
        }
        let mut bytes = Vec::new();
        for (number, line) in (0..).zip(&lines) {
            queue!(
                bytes,
                cursor::MoveTo(0, number),
                crossterm::style::Print(line),
                Clear(ClearType::UntilNewLine)
            )?;
        }
        self.drawn = lines;
        self.terminal.write_all(&bytes)
    }

    /// Does what Ctrl-C would, had we not taken the keyboard: it ends an attachment, and reaches a program that we started.
    fn ask_to_end(&mut self) {
        let signal =
            if std::mem::replace(&mut self.has_asked_to_end, true) { libc::SIGTERM } else { libc::SIGINT };
        // SAFETY: these take no pointer.
        unsafe { libc::kill(libc::getpid(), signal) };
        if !self.is_attached {
            self.view.message = "Waiting for the program to end. Press q again to send it SIGTERM.".into();
        }
    }
}

/// Returns what to tell the user.
fn save(program: &Program, path: &Path) -> String {
    let saved = program.with_recent(true, |recording| {
        let (output, mut file) = Output::create(path)?;
        recording.copy_to(&mut file)?;
        output.keep();
        Ok(recording.contents.end_ns.saturating_sub(recording.contents.start.time_ns))
    });
    match saved.and_then(|saved| saved) {
        Ok(duration_ns) => format!("Saved the last {} as {}", duration(duration_ns), path.display()),
        Err(error) => cannot_write(&path.display().to_string(), &error),
    }
}
