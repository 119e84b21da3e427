//! What an engine has to do, and the driver that has it done on time.

use std::time::Duration;

use tickscope_recorder::{PeriodicTimer, Subscriber};

/// A source of samples. It hands a [`Subscriber`] updates, each with the process that it is about, and the starts and
/// ends of processes are among them.
pub trait Engine {
    type Error;

    /// The time between sweeps.
    const SWEEP_INTERVAL_MS: u64 = 100;

    /// Hands over what has happened since the last call, without waiting for more.
    fn poll(&mut self, subscriber: &mut dyn Subscriber) -> Result<(), Self::Error>;

    /// How long to wait before the next poll, or `None` if there will be nothing more.
    fn next_poll(&self) -> Option<Duration>;

    /// Looks for threads and processes that have ended, which takes too long to do at every poll.
    fn sweep(&mut self, _subscriber: &mut dyn Subscriber) {}

    /// Stops sampling, and hands over all that is left.
    fn stop(&mut self, subscriber: &mut dyn Subscriber);

    /// The CPU time that the processes have used so far, sampled or not. Zero if the engine does not know.
    fn cpu_ns(&self) -> u64 {
        0
    }
}

/// The caller does the waiting between steps, because `record` waits for signals meanwhile and the library for its lock.
pub struct Driver<E> {
    pub engine: E,
    sweep_timer: PeriodicTimer,
    has_swept: bool,
}

impl<E: Engine> Driver<E> {
    pub fn new(engine: E) -> Self {
        Self { engine, sweep_timer: PeriodicTimer::every_ms(E::SWEEP_INTERVAL_MS), has_swept: false }
    }

    /// Does what is due. Returns how long to wait before the next step, or `None` if the engine has nothing more.
    pub fn step(&mut self, subscriber: &mut dyn Subscriber) -> Result<Option<Duration>, E::Error> {
        self.engine.poll(subscriber)?;
        // A session that is resumed for each brief request has engines that never last until a sweep is due.
        if self.sweep_timer.is_due() || !self.has_swept {
            self.has_swept = true;
            self.engine.sweep(subscriber);
        }
        subscriber.maintain(&|| self.engine.cpu_ns());
        Ok(self.engine.next_poll())
    }

    /// Stops the engine, and gives it back for what it can tell of the run.
    pub fn stop(mut self, subscriber: &mut dyn Subscriber) -> E {
        self.engine.stop(subscriber);
        self.engine
    }
}
