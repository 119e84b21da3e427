//! The table of open connections decides which of them gives way when room or memory runs out.
//!
//! A client that asks nothing, or reads nothing, must not keep out one that does. So such a connection is closed as soon as
//! another needs its place. Large answers are made one at a time, and only while few bytes wait to be read.

use std::collections::BTreeMap;
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::message::{Request, Response};

pub const MAX_CONNECTIONS: usize = 32;
/// No further large answer is begun while this much waits to be read.
const MAX_UNSENT_BYTES: usize = 32 << 20;
/// A client that has taken nothing for this long counts as not reading.
const STALLED_AFTER: Duration = Duration::from_secs(1);

pub enum Phase {
    /// The client has not asked yet, or has had its answer.
    Idle,
    /// The request waits for the worker.
    Queued(Request),
    /// The answer is being made.
    Working,
    /// The worker has made this, and the connection's thread has yet to take it.
    Answered(Response),
    /// An answer of this many bytes is being sent.
    Sending(usize),
}

struct OpenConnection {
    stream: Arc<TcpStream>,
    phase: Phase,
    /// When the connection last made any progress.
    since: Instant,
}

impl OpenConnection {
    fn unsent_bytes(&self) -> usize {
        match &self.phase {
            Phase::Answered(response) => response.body.len(),
            &Phase::Sending(bytes) => bytes,
            _ => 0,
        }
    }

    fn is_stalled(&self) -> bool {
        matches!(self.phase, Phase::Sending(_)) && self.since.elapsed() >= STALLED_AFTER
    }
}

/// Connections are numbered in the order in which they came.
#[derive(Default)]
pub struct ConnectionTable {
    open: BTreeMap<u64, OpenConnection>,
    admitted: u64,
}

impl ConnectionTable {
    /// Returns the connection's number, or `None` if all the others are being served.
    pub fn admit(&mut self, stream: &Arc<TcpStream>) -> Option<u64> {
        if self.open.len() >= MAX_CONNECTIONS {
            let evicted = self
                .oldest(|connection| matches!(connection.phase, Phase::Idle))
                .or_else(|| self.oldest(OpenConnection::is_stalled))
                .or_else(|| self.oldest(|connection| matches!(connection.phase, Phase::Queued(_))))
                .or_else(|| self.oldest(|connection| matches!(connection.phase, Phase::Sending(_))))?;
            self.close(evicted);
        }
        self.admitted += 1;
        let connection =
            OpenConnection { stream: Arc::clone(stream), phase: Phase::Idle, since: Instant::now() };
        self.open.insert(self.admitted, connection);
        Some(self.admitted)
    }

    fn oldest(&self, qualifies: impl Fn(&OpenConnection) -> bool) -> Option<u64> {
        let candidates = self.open.iter().filter(|(_, connection)| qualifies(connection));
        candidates.min_by_key(|(_, connection)| connection.since).map(|(&number, _)| number)
    }

    /// Closing a connection also ends whatever its thread is waiting for.
    pub fn close(&mut self, number: u64) {
        if let Some(connection) = self.open.remove(&number) {
            let _ = connection.stream.shutdown(Shutdown::Both);
        }
    }

    /// Returns the previous phase, or `None` if the connection has been closed.
    pub fn set_phase(&mut self, number: u64, phase: Phase) -> Option<Phase> {
        let connection = self.open.get_mut(&number)?;
        connection.since = Instant::now();
        Some(std::mem::replace(&mut connection.phase, phase))
    }

    pub fn phase(&self, number: u64) -> Option<&Phase> {
        self.open.get(&number).map(|connection| &connection.phase)
    }

    pub fn is_idle(&self) -> bool {
        self.open.values().all(|connection| matches!(connection.phase, Phase::Idle))
    }

    fn newest_queued(&self) -> Option<u64> {
        let queued = self.open.iter().filter(|(_, connection)| matches!(connection.phase, Phase::Queued(_)));
        queued.max_by_key(|(_, connection)| connection.since).map(|(&number, _)| number)
    }

    pub fn has_queue(&self) -> bool {
        self.newest_queued().is_some()
    }

    pub fn has_room_for_an_answer(&self) -> bool {
        self.open.values().map(OpenConnection::unsent_bytes).sum::<usize>() < MAX_UNSENT_BYTES
    }

    /// The request to work on next, if there is memory for its answer. The newest goes first, so that a fresh client is
    /// not kept behind a crowd.
    pub fn take_request(&mut self) -> Option<(u64, Request)> {
        let number = self.newest_queued()?;
        while !self.has_room_for_an_answer() {
            self.close(self.oldest(OpenConnection::is_stalled)?);
        }
        match self.set_phase(number, Phase::Working)? {
            Phase::Queued(request) => Some((number, request)),
            _ => None,
        }
    }
}
