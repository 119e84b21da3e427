//! A stage is one timed step of a command, which `--verbose` prints.

use std::fmt;
use std::time::{Duration, Instant};

use tickscope_text::{counted, duration};

pub struct Stage {
    pub name: &'static str,
    pub time: Duration,
    /// What it handled, as numbers with their nouns.
    pub counts: Vec<(u64, &'static str)>,
}

impl Stage {
    /// Ends a stage now, and restarts the clock `began` for the next.
    pub fn since(began: &mut Instant, name: &'static str, counts: &[(u64, &'static str)]) -> Self {
        Self { name, time: std::mem::replace(began, Instant::now()).elapsed(), counts: counts.to_vec() }
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = duration(self.time.as_nanos() as u64);
        let counts: Vec<String> = self.counts.iter().map(|&(count, noun)| counted(count, noun)).collect();
        write!(out, "{:<18} {time:>8}  {}", self.name, counts.join(", "))
    }
}
