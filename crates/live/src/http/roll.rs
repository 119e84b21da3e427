//! The open connections, and which of them gives way when room or memory runs out.
//!
//! A client that asks nothing, or reads nothing, must not keep out one that does. So such a connection is closed as soon as
//! another needs its place. Large answers are made one at a time, and only while few bytes wait to be read.

use std::collections::BTreeMap;
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Request, Response};

pub(super) const MAX_CONNECTIONS: usize = 32;
/// No further large answer is begun while this much waits to be read.
const MAX_UNSENT_BYTES: usize = 32 << 20;
/// A client that has taken nothing for this long counts as not reading.
const STALLED_AFTER: Duration = Duration::from_secs(1);

pub(super) enum Phase {
    /// It has not asked yet, or has had its answer.
    Idle,
    /// It waits for the worker.
    Queued(Request),
    Working,
    /// The worker has made this, and the connection's thread has yet to take it.
    Answered(Response),
    /// With the size of the answer.
    Sending(usize),
}

struct Member {
    stream: Arc<TcpStream>,
    phase: Phase,
    /// When it last made any progress.
    since: Instant,
}

impl Member {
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
pub(super) struct Roll {
    members: BTreeMap<u64, Member>,
    admitted: u64,
}

impl Roll {
    /// Returns the connection's number, or `None` if all the others are being served.
    pub fn admit(&mut self, stream: &Arc<TcpStream>) -> Option<u64> {
        if self.members.len() >= MAX_CONNECTIONS {
            let least_deserving = self
                .oldest(|member| matches!(member.phase, Phase::Idle))
                .or_else(|| self.oldest(Member::is_stalled))
                .or_else(|| self.oldest(|member| matches!(member.phase, Phase::Queued(_))))
                .or_else(|| self.oldest(|member| matches!(member.phase, Phase::Sending(_))))?;
            self.close(least_deserving);
        }
        self.admitted += 1;
        let member = Member { stream: Arc::clone(stream), phase: Phase::Idle, since: Instant::now() };
        self.members.insert(self.admitted, member);
        Some(self.admitted)
    }

    fn oldest(&self, qualifies: impl Fn(&Member) -> bool) -> Option<u64> {
        let candidates = self.members.iter().filter(|(_, member)| qualifies(member));
        candidates.min_by_key(|(_, member)| member.since).map(|(&number, _)| number)
    }

    /// This also ends whatever its thread is waiting for.
    pub fn close(&mut self, number: u64) {
        if let Some(member) = self.members.remove(&number) {
            let _ = member.stream.shutdown(Shutdown::Both);
        }
    }

    /// Returns the phase before, or `None` if the connection has been closed.
    pub fn set_phase(&mut self, number: u64, phase: Phase) -> Option<Phase> {
        let member = self.members.get_mut(&number)?;
        member.since = Instant::now();
        Some(std::mem::replace(&mut member.phase, phase))
    }

    pub fn phase(&self, number: u64) -> Option<&Phase> {
        self.members.get(&number).map(|member| &member.phase)
    }

    pub fn is_idle(&self) -> bool {
        self.members.values().all(|member| matches!(member.phase, Phase::Idle))
    }

    fn newest_queued(&self) -> Option<u64> {
        let queued = self.members.iter().filter(|(_, member)| matches!(member.phase, Phase::Queued(_)));
        queued.max_by_key(|(_, member)| member.since).map(|(&number, _)| number)
    }

    pub fn has_queue(&self) -> bool {
        self.newest_queued().is_some()
    }

    pub fn has_room_for_an_answer(&self) -> bool {
        self.members.values().map(Member::unsent_bytes).sum::<usize>() < MAX_UNSENT_BYTES
    }

    /// The request to work on next, if there is memory for its answer. The newest goes first, so that a fresh client is
    /// not kept behind a crowd.
    pub fn take_request(&mut self) -> Option<(u64, Request)> {
        let number = self.newest_queued()?;
        while !self.has_room_for_an_answer() {
            self.close(self.oldest(Member::is_stalled)?);
        }
        match self.set_phase(number, Phase::Working)? {
            Phase::Queued(request) => Some((number, request)),
            _ => None,
        }
    }
}
