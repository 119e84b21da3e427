//! Starting and stopping.

use std::sync::Mutex;
use std::time::Instant;

use tickscope_analysis::model::Stage;
use tickscope_probe::heap::Quiet;
use tickscope_symbols::SymbolReader;

use crate::diagnostics::{say, trace};
use crate::engine::{self, Delivery, Pending, SessionId};
use crate::environment;
use crate::options::{Destination, create_unique};
use crate::{Error, Format, Options, Profile, Result};

/// Samples every thread of the process until it is stopped or dropped.
///
/// Sessions can overlap, each with its own settings. While any runs there is one thread of ours. On Linux the
/// first installs a handler for `SIGURG` (`SIGWINCH` if the process has Go), which passes other such signals to the
/// handler that it found. It stays for good, and does nothing else once the last session has ended.
///
/// A forked child is not sampled until it starts a session of its own.
#[derive(Debug)]
#[must_use = "sampling stops when the session is dropped"]
pub struct Session {
    id: Option<SessionId>,
    #[cfg(any(feature = "serve", feature = "push"))]
    pub(crate) live: crate::live::Live,
}

// The features would otherwise take these away. All that it shares is behind locks.
impl std::panic::UnwindSafe for Session {}
impl std::panic::RefUnwindSafe for Session {}

impl Options {
    /// Starts sampling every thread of the process.
    ///
    /// On an unsupported platform, this fails with [`ErrorKind::Unsupported`](crate::ErrorKind::Unsupported).
    pub fn start(self) -> Result<Session> {
        Error::unless_supported()?;
        let options = self.validated()?;
        trace(format_args!("starting a session with {options:?}"));
        Ok(Session {
            id: Some(engine::start(options)?),
            #[cfg(any(feature = "serve", feature = "push"))]
            live: Default::default(),
        })
    }
}

impl Session {
    /// Starts with the default [`Options`].
    pub fn start() -> Result<Self> {
        Options::new().start()
    }

    /// Starts a session if the program's user has asked for one, by setting `TICKSCOPE_DIR` or `TICKSCOPE_PROFILE=1`.
    ///
    /// It has the settings of [`Options::with_env`], and writes to the current directory unless another is given.
    /// Keep the result until the program ends.
    pub fn from_env() -> Result<Option<Self>> {
        let is_asked_for = environment::switch("TICKSCOPE_PROFILE")?
            .unwrap_or_else(|| environment::variable("TICKSCOPE_DIR").is_some());
        if !is_asked_for {
            return Ok(None);
        }
        Options::new().directory(".").with_env()?.start().map(Some)
    }

    pub(crate) fn id(&self) -> SessionId {
        self.id.expect("it is taken only when the session is consumed")
    }

    /// Leaves out what happens from now on, except for frees. Timers stop too, once every session has been paused for
    /// a moment and none samples allocations.
    pub fn pause(&self) -> Result<()> {
        engine::set_paused(self.id(), true)
    }

    /// Undoes [`pause`](Self::pause), however often that was called.
    pub fn resume(&self) -> Result<()> {
        engine::set_paused(self.id(), false)
    }

    /// What the session has kept so far. Sampling goes on.
    pub fn snapshot(&self) -> Result<Profile> {
        build(engine::snapshot(self.id())?, &mut take_symbols())
    }

    /// Only the sampled allocations that are live now, which is quick however long the session has run.
    /// It needs [`Options::heap_interval`].
    pub fn live_heap(&self) -> Result<Profile> {
        build(engine::live_heap(self.id())?, &mut take_symbols())
    }

    /// Forgets what the session has kept so far, except for allocations that are still live. Sampling goes on.
    pub fn clear(&self) -> Result<()> {
        engine::clear(self.id())
    }

    /// Ends the session. It reads the symbols of the code that was sampled, which can take a moment.
    ///
    /// Profiles for a [directory](Options::directory) are written first. A failure to write one is reported on
    /// standard error, as it is at an isolate's shutdown.
    pub fn stop(mut self) -> Result<Profile> {
        let id = self.id();
        self.id = None;
        finish(id, true).map(|profile| profile.expect("a profile was asked for"))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = self.id.take().map(|id| finish(id, false));
    }
}

fn finish(id: SessionId, wants_profile: bool) -> Result<Option<Profile>> {
    let (whole, options, isolates) = engine::stop(id, wants_profile)?;
    isolates.into_iter().for_each(Delivery::make);
    let mut symbols = take_symbols();
    let profile = whole.map(|whole| build(whole, &mut symbols)).transpose()?;
    if let Some((profile, destination)) = profile.as_ref().zip(options.destination.as_ref()) {
        write(profile, destination, &engine::process_stem(), options.format);
    }
    Ok(profile)
}

/// Starts sampling the calling thread at once. A session finds a new thread within about 20 ms by itself, which
/// is too late for a brief one. Entering an [`Isolate`](crate::Isolate) does this too.
pub fn register_thread() {
    engine::register_thread();
}

/// Symbols are kept from one isolate's shutdown to the next, until a session ends. Nobody waits for the lock.
static KEPT_SYMBOLS: Mutex<Option<SymbolReader>> = Mutex::new(None);

fn take_symbols() -> SymbolReader {
    KEPT_SYMBOLS.try_lock().ok().and_then(|mut kept| kept.take()).unwrap_or_else(environment::symbol_reader)
}

fn build(pending: Pending, symbols: &mut SymbolReader) -> Result<Profile> {
    let (mut began, _quiet) = (Instant::now(), Quiet::begin());
    let unnamed = pending.into_unsymbolized();
    trace(Stage::since(&mut began, "encode samples", &[]));
    let addresses = unnamed.request_count();
    let recording =
        unnamed.name(symbols).map_err(|error| Error::unreadable("the session's recording", &error))?;
    trace(Stage::since(
        &mut began,
        "read symbols",
        &[(addresses, "lookup"), (recording.contents.sample_count, "sample")],
    ));
    Ok(Profile(recording))
}

impl Delivery {
    pub fn make(self) {
        let mut symbols = take_symbols();
        let built = build(self.pending, &mut symbols);
        if let Ok(mut kept) = KEPT_SYMBOLS.try_lock() {
            *kept = Some(symbols);
        }
        match built {
            Ok(profile) => write(&profile, &self.destination, &self.stem, self.format),
            Err(error) => say(error),
        }
    }
}

fn write(profile: &Profile, destination: &Destination, stem: &str, format: Format) {
    let name = format!("{stem}.{}", format.extension());
    let opened = match destination {
        Destination::Directory(folder) => {
            create_unique(folder, stem, format.extension()).map(|(_, file)| Box::new(file) as _)
        }
        Destination::Writers(open) => open(&name),
    };
    match opened.map_err(|error| Error::io("it", &error)).and_then(|out| profile.export(format, out)) {
        Ok(()) => trace(format_args!("wrote {name}")),
        Err(error) => say(format_args!("the profile {name} is lost: {error}")),
    }
}
