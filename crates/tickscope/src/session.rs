//! A [`Session`] is the program's handle on the engine: it starts, pauses and stops sampling, and returns profiles.

use crate::diagnostics::trace;
use crate::engine::{self, SessionId};
use crate::error::{Error, Result};
use crate::options::{Destination, Options};
use crate::profile::Profile;
use crate::{delivery, environment};

/// A session samples every thread of the process until it is stopped or dropped.
///
/// Sessions can overlap, each with its own settings. While any runs, the library has one thread of its own. On Linux
/// the first session installs a handler for `SIGURG` (`SIGWINCH` if the process has Go), which passes other such
/// signals to the handler that was there before. The new handler is never removed, and does nothing else once the last
/// session has ended.
///
/// A forked child is not sampled until it starts a session of its own.
#[derive(Debug)]
#[must_use = "sampling stops when the session is dropped"]
pub struct Session {
    id: Option<SessionId>,
    #[cfg(any(feature = "serve", feature = "push"))]
    pub(crate) live: crate::live_state::Live,
}

// The features `serve` and `push` would otherwise remove these traits. All that a session shares is behind locks.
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
    /// Starts a session with the default [`Options`].
    pub fn start() -> Result<Self> {
        Options::new().start()
    }

    /// Starts a session if the program's user has asked for one, by setting `TICKSCOPE_DIR` or `TICKSCOPE_PROFILE=1`.
    ///
    /// The session has the settings of [`Options::with_env`], and writes to the current directory unless another is
    /// given. Keep the result until the program ends.
    pub fn from_env() -> Result<Option<Self>> {
        let is_asked_for = environment::switch("TICKSCOPE_PROFILE")?
            .unwrap_or_else(|| environment::variable("TICKSCOPE_DIR").is_some());
        if !is_asked_for {
            return Ok(None);
        }
        Options::new().directory(".").with_env()?.start().map(Some)
    }

    pub(crate) fn id(&self) -> SessionId {
        self.id.expect("the id is taken only when the session is consumed")
    }

    /// Stops recording anything but frees, until [`resume`](Self::resume) is called. Timers stop too, once every
    /// session has been paused for a moment and none samples allocations.
    pub fn pause(&self) -> Result<()> {
        engine::set_paused(self.id(), true)
    }

    /// Records again after [`pause`](Self::pause). One call undoes any number of pauses.
    pub fn resume(&self) -> Result<()> {
        engine::set_paused(self.id(), false)
    }

    /// Returns a profile of what the session has kept so far. Sampling goes on.
    pub fn snapshot(&self) -> Result<Profile> {
        delivery::build(engine::snapshot(self.id())?, &mut delivery::take_symbols())
    }

    /// Returns a profile of only the sampled allocations that are live now. This is quick however long the session has
    /// run. The session needs [`Options::heap_interval`].
    pub fn live_heap(&self) -> Result<Profile> {
        delivery::build(engine::live_heap(self.id())?, &mut delivery::take_symbols())
    }

    /// Forgets what the session has kept so far, except for allocations that are still live. Sampling goes on.
    pub fn clear(&self) -> Result<()> {
        engine::clear(self.id())
    }

    /// Ends the session and returns its profile. This reads the symbols of the code that was sampled, which can take a
    /// moment.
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
        if let Some(id) = self.id.take() {
            let _ = finish(id, false);
        }
    }
}

/// Ends a session and writes its profiles. The whole profile is built if it is wanted or has a destination.
fn finish(id: SessionId, wants_profile: bool) -> Result<Option<Profile>> {
    let writing = engine::Writing::begin();
    let (whole, options, isolates) = engine::stop(id, wants_profile)?;
    // An `output` may itself wait for the exiting thread.
    let _writing = matches!(options.destination, Some(Destination::Directory(_))).then_some(writing);
    for isolate in isolates {
        isolate.deliver();
    }
    // Taking the symbols frees them at the end of the session, even if there is no profile to build.
    let mut symbols = delivery::take_symbols();
    let Some(whole) = whole else { return Ok(None) };
    let profile = delivery::build(whole, &mut symbols)?;
    if let Some(destination) = &options.destination {
        delivery::write(&profile, destination, &engine::process_stem(), options.format);
    }
    Ok(Some(profile))
}

/// Starts sampling the calling thread at once. A session finds a new thread within about 20 ms by itself, which
/// is too late for a short-lived one. Entering an [`Isolate`](crate::Isolate) does this too.
pub fn register_thread() {
    engine::register_thread();
}
