//! Passing signals on to the program, so that it gets each one once.

use std::io;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use super::signals::{Received, SignalQueue};
use super::witness::Witness;

/// `timeout` signals its child and then its group, and systemd signals each process in turn. A signal for us alone is held
/// this long, in case the program is about to get it anyway.
const HOLD: Duration = Duration::from_millis(50);

pub struct Relay {
    pub queue: SignalQueue,
    witness: Witness,
    /// Each with the time at which it is passed on.
    held: Vec<(Received, Instant)>,
}

impl Relay {
    /// Call it before any thread is started. `program_words` is the length of the program's command.
    pub fn start(program_words: usize) -> io::Result<Self> {
        let queue = SignalQueue::catch()?;
        Ok(Self { witness: Witness::start(&queue, program_words)?, queue, held: Vec::new() })
    }

    /// Forgets what the witness has seen so far, which a program that starts after this has missed.
    pub fn begin(&mut self) {
        self.witness.take_seen();
    }

    /// Waits until a signal comes, one is due to be passed on, the time is up, or one of `wakers` can be read. Returns
    /// false for the last two.
    pub fn wait(&self, timeout: Duration, wakers: &[BorrowedFd<'_>]) -> bool {
        let Some((_, due)) = self.held.first() else { return self.queue.wait(timeout, wakers) };
        self.queue.wait(timeout.min(due.saturating_duration_since(Instant::now())), wakers)
            || *due <= Instant::now()
    }

    /// Takes the signals that have come, and passes on those that are due. `program` is `None` once it has been reaped.
    /// Returns whether any asked us to stop.
    pub fn pass_on(&mut self, program: Option<libc::pid_t>) -> bool {
        let (mut asks_to_stop, now) = (self.take_arrivals(), Instant::now());
        if self.held.is_empty() {
            return asks_to_stop;
        }
        let seen = self.witness.take_seen();
        if !seen.is_empty() {
            // The kernel signals a group one by one, under a lock that this call takes too. After it, we have our copies.
            // SAFETY: these take no pointer, and leave us in the group that we are in.
            unsafe { libc::setpgid(0, libc::getpgrp()) };
            asks_to_stop |= self.take_arrivals();
        }
        let Some(program) = program else {
            self.held.clear();
            return asks_to_stop;
        };
        // SAFETY: these take no pointer.
        let is_in_our_group = unsafe { libc::getpgid(program) == libc::getpgrp() };
        self.held.retain(|(signal, _)| {
            let has_reached_it = is_in_our_group && seen.contains(&(signal.number, signal.sender));
            !has_reached_it && signal.sender != program as u32
        });
        for (signal, _) in self.held.extract_if(.., |(_, due)| *due <= now) {
            // SAFETY: until the program is reaped its id is nobody else's, and the value is only a number.
            unsafe {
                match signal.value {
                    Some(value) => {
                        libc::sigqueue(program, signal.number, libc::sigval { sival_ptr: value as _ })
                    }
                    None => libc::kill(program, signal.number),
                }
            };
        }
        asks_to_stop
    }

    fn take_arrivals(&mut self) -> bool {
        let mut asks_to_stop = false;
        while let Some(signal) = self.queue.next() {
            asks_to_stop |= signal.asks_to_stop();
            if signal.is_for_the_program() {
                self.held.push((signal, Instant::now() + HOLD));
            }
        }
        asks_to_stop
    }
}
