//! These are the checks and the error responses that several routes share.

use std::fmt::Display;

use tickscope_analysis::metric::{Metric, Sampled};
use tickscope_format::records::Start;

use crate::http::Response;
use crate::program::{Program, Status};

/// An error is a response too.
pub type Answer = Result<Response, Response>;

pub fn failed(error: impl Display) -> Response {
    Response::error(500, "internal", format!("the profile could not be made: {error}"))
}

pub fn not_profiled(why: impl AsRef<str>) -> Response {
    Response::error(409, "not-profiled", why)
}

/// Brings the feed up to date. The error says why nothing can be answered now.
pub fn check_status(program: &Program) -> Result<Status, &'static str> {
    match program.host.catch_up() {
        Status::Ended => Err("profiling has ended"),
        Status::Forked => Err("the session belongs to the parent process; start another in the child"),
        status => Ok(status),
    }
}

/// The error says why the metric has no samples.
pub fn check_sampled(metric: Metric, start: &Start) -> Result<(), String> {
    match metric.needs() {
        _ if metric.is_sampled_by(start) => Ok(()),
        Sampled::Heap => {
            Err(format!("allocations are not being sampled; start with {}", start.option_name("heap")))
        }
        Sampled::Locks => Err("locks are not being sampled; start with `tickscope record --locks`".into()),
        Sampled::WallTime | Sampled::ThreadStates => {
            Err(format!("wall time is not being sampled; choose it with {}", start.option_name("clock")))
        }
        Sampled::Event => Err("no such event is being sampled; leave out the metric".into()),
        Sampled::CpuTime if !start.event.is_empty() => {
            Err("an event is being sampled, and not time; leave out the metric".into())
        }
        Sampled::AnyClock | Sampled::CpuTime => Err("only allocations are being sampled".into()),
    }
}
