//! A [`Pusher`] sends a session's profiles to a Pyroscope server at intervals.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use tickscope_live::push::{self, Client, Counts, Destination};
use tickscope_probe::heap::NoSampling;
use tickscope_text::say;

use crate::error::{Error, Result};
use crate::session::Session;

/// Where and how a [`Pusher`] sends profiles.
#[derive(Clone)]
#[must_use]
pub struct Push(Destination);

impl Push {
    /// Pushes to the Pyroscope server at `url`, such as `https://profiles.example.com`, under the name `service`. The
    /// interval is ten seconds unless another is set.
    pub fn to(url: impl Into<String>, service: impl Into<String>) -> Self {
        Self(Destination::new(url.into(), service.into()))
    }

    /// Adds a label to every profile. There can be up to twelve labels.
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.0.labels.push((key.into(), value.into()));
        self
    }

    /// Sets how long each profile covers, from a second to ten minutes.
    pub fn interval(self, interval: Duration) -> Self {
        Self(Destination { interval, ..self.0 })
    }

    /// Sends a user's name and password.
    pub fn basic_auth(mut self, user: &str, password: &str) -> Self {
        self.0.add_basic_auth(user, password);
        self
    }

    /// Sends a bearer token.
    pub fn bearer_token(mut self, token: &str) -> Self {
        self.0.add_bearer_token(token);
        self
    }

    /// Sends a header, such as `X-Scope-OrgID` for a tenant.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.0.headers.push((name.into(), value.into()));
        self
    }

    /// Trusts the certificates in this PEM file, in place of the system's.
    pub fn ca_file(self, path: impl Into<PathBuf>) -> Self {
        Self(Destination { authorities: Some(path.into()), ..self.0 })
    }
}

/// Sends a session's profiles on threads of its own, until it is stopped or dropped. The first failure of each outage
/// is reported on standard error.
#[must_use = "pushing stops when the pusher is dropped"]
pub struct Pusher(push::Pusher);

/// Counts of what has become of a [`Pusher`]'s profiles. An interval gives one profile of time and one of the heap,
/// unless they are empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PushCounts {
    /// The profiles that the server accepted.
    pub sent: u64,
    /// The profiles that the server refused, or that waited too long.
    pub dropped: u64,
    /// The profiles that are in the queue.
    pub waiting: u64,
    /// The attempts that failed and were to be made again.
    pub retries: u64,
}

fn push_counts(Counts { sent, dropped, waiting, retries }: Counts) -> PushCounts {
    PushCounts { sent, dropped, waiting, retries }
}

impl Pusher {
    /// Returns the counts so far.
    pub fn counts(&self) -> PushCounts {
        push_counts(self.0.counts())
    }

    /// Sends the last, shorter interval, gives the server three seconds to take the queued profiles, and returns the
    /// final counts. Dropping the pusher stops it in the same way.
    pub fn stop(self) -> PushCounts {
        push_counts(self.0.stop())
    }
}

impl Session {
    /// Pushes everything that is sampled from now on. For a session that is always on, set a
    /// [window](crate::Options::window).
    ///
    /// ```no_run
    /// let session = tickscope::Options::new().window(1).start()?;
    /// let pusher = session.push(tickscope::Push::to("http://localhost:4040", "checkout").label("region", "eu"))?;
    /// # Ok::<(), tickscope::Error>(())
    /// ```
    pub fn push(&self, Push(destination): Push) -> Result<Pusher> {
        let _no_sampling = NoSampling::begin();
        let refused = |error| Error::cannot("push", &error);
        let client = Client::new(&destination).map_err(refused)?;
        let program = self.live.program(self.id())?;
        push::Pusher::start(program, client, |message| say(message)).map(Pusher).map_err(refused)
    }
}

impl fmt::Debug for Push {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Push").field("service", &self.0.service).finish_non_exhaustive()
    }
}

impl fmt::Debug for Pusher {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Pusher").field(&self.counts()).finish()
    }
}
