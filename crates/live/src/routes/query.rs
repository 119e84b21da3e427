//! This module parses and checks the parameters of the JSON routes.

use std::ops::Range;

use tickscope_analysis::metric::Metric;
use tickscope_export::Format;
use tickscope_format::Contents;
use tickscope_format::records::Start;

use super::errors::{check_sampled, not_profiled};
use crate::http::{Request, Response};

const DEFAULT_LIMIT: usize = 100_000;
const MAX_LIMIT: usize = 1_000_000;

pub(super) struct Query {
    /// `from_ns` and `to_ns` are since 1970.
    from_ns: Option<u64>,
    to_ns: Option<u64>,
    last_ns: Option<u64>,
    /// `None` for the recording itself.
    pub format: Option<Format>,
    pub metric: Option<Metric>,
    pub limit: usize,
    pub class: Option<String>,
    /// `None` if the request does not say.
    pub shows_runtime: Option<bool>,
}

fn bad_parameter(message: String) -> Response {
    Response::error(400, "bad-parameter", message)
}

/// Parses a decimal number of seconds exactly, which a float could not do for a date.
fn nanoseconds(seconds: &str) -> Option<u64> {
    let (whole, fraction) = seconds.split_once('.').unwrap_or((seconds, "0"));
    if !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let fraction_ns = format!("{fraction:0<9.9}").parse().ok()?;
    whole.parse::<u64>().ok()?.checked_mul(1_000_000_000)?.checked_add(fraction_ns)
}

/// Parses a parameter, if it is there. `expected` tells the user what it should be.
fn parameter<T>(
    request: &Request,
    name: &str,
    expected: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>, Response> {
    let Some(text) = request.parameter(name) else { return Ok(None) };
    parse(text).map(Some).ok_or_else(|| bad_parameter(format!("`{name}` is '{text}'; give {expected}")))
}

/// The values of the parameter `runtime`, which the pprof routes have too.
pub(super) const RUNTIME_VALUES: &str = "show or hide";

pub(super) fn shows_runtime(text: &str) -> Option<bool> {
    match text {
        "show" => Some(true),
        "hide" => Some(false),
        _ => None,
    }
}

impl Query {
    pub fn parse(request: &Request, allowed: &[&str], start: &Start) -> Result<Self, Response> {
        if let Some((key, _)) =
            request.query.iter().find(|(key, _)| key != "token" && !allowed.contains(&&**key))
        {
            let known = if allowed.is_empty() { "none".into() } else { allowed.join(", ") };
            return Err(bad_parameter(format!("there is no parameter '{key}' here; the route has {known}")));
        }
        let moment =
            |name: &str| parameter(request, name, "seconds since 1970, such as 1767225600.25", nanoseconds);
        let formats = Format::ALL.map(Format::name).join(", ");
        let format = |text: &str| match text {
            "tks" => Some(None),
            _ => Format::ALL.into_iter().find(|format| format.name() == text).map(Some),
        };
        let metrics = Metric::ALL.map(Metric::name).join(", ");
        let metric = |text: &str| {
            let is_event = text == start.event || start.event.split(':').next() == Some(text);
            Metric::named(text).or((is_event && !text.is_empty()).then_some(Metric::Events))
        };
        let limit = |text: &str| text.parse().ok().filter(|limit| (1..=MAX_LIMIT).contains(limit));
        let query = Self {
            from_ns: moment("from")?,
            to_ns: moment("to")?,
            last_ns: parameter(request, "last", "a number of seconds", nanoseconds)?,
            format: parameter(request, "format", &format!("one of tks, {formats}"), format)?
                .unwrap_or(Some(Format::ProfileJson)),
            metric: parameter(request, "metric", &format!("one of {metrics}"), metric)?,
            limit: parameter(request, "limit", &format!("a number from 1 to {MAX_LIMIT}"), limit)?
                .unwrap_or(DEFAULT_LIMIT),
            class: request.parameter("class").map(str::to_owned),
            shows_runtime: parameter(request, "runtime", RUNTIME_VALUES, shows_runtime)?,
        };
        if query.from_ns.zip(query.to_ns).is_some_and(|(from, to)| from >= to) {
            return Err(bad_parameter("`from` must be less than `to`".into()));
        }
        if let Some(metric) = query.metric {
            check_sampled(metric, start).map_err(not_profiled)?;
        }
        Ok(query)
    }

    pub fn has_times(&self) -> bool {
        self.from_ns.or(self.to_ns).or(self.last_ns).is_some()
    }

    /// The times that were asked for, on the recording's clock.
    pub fn times(&self, Contents { start, end_ns, .. }: &Contents) -> Range<u64> {
        let moment = |unix_ns: u64| unix_ns.saturating_add(start.time_ns).saturating_sub(start.unix_time_ns);
        let last_began_ns = self.last_ns.map_or(0, |last_ns| end_ns.saturating_sub(last_ns));
        let from_ns = self.from_ns.map_or(0, moment).max(last_began_ns);
        from_ns..self.to_ns.map_or(u64::MAX, moment).max(from_ns)
    }
}
