//! The parameters of the JSON routes.

use std::ops::Range;

use tickscope_analysis::model::Metric;
use tickscope_export::Format;
use tickscope_format::Contents;
use tickscope_format::records::Start;

use super::not_profiled;
use crate::http::{Request, Response};

const DEFAULT_LIMIT: usize = 100_000;
const MAX_LIMIT: usize = 1_000_000;

pub(super) struct Query {
    /// These two are since 1970.
    from_ns: Option<u64>,
    to_ns: Option<u64>,
    last_ns: Option<u64>,
    /// `None` for the recording itself.
    pub format: Option<Format>,
    pub metric: Option<Metric>,
    pub limit: usize,
    pub class: Option<String>,
}

fn bad(message: String) -> Response {
    Response::error(400, "bad-parameter", message)
}

/// Exactly, which a float could not be for a date.
fn nanoseconds(seconds: &str) -> Option<u64> {
    let (whole, fraction) = seconds.split_once('.').unwrap_or((seconds, "0"));
    let fraction =
        Some(format!("{fraction:0<9.9}")).filter(|_| fraction.bytes().all(|byte| byte.is_ascii_digit()))?;
    whole.parse::<u64>().ok()?.checked_mul(1_000_000_000)?.checked_add(fraction.parse().ok()?)
}

impl Query {
    pub fn parse(request: &Request, allowed: &[&str], start: &Start) -> Result<Self, Response> {
        if let Some((key, _)) =
            request.query.iter().find(|(key, _)| key != "token" && !allowed.contains(&&**key))
        {
            let known = if allowed.is_empty() { "none".into() } else { allowed.join(", ") };
            return Err(bad(format!("there is no parameter '{key}' here; the route has {known}")));
        }
        fn value<T>(
            request: &Request,
            name: &str,
            expected: &str,
            parse: impl Fn(&str) -> Option<T>,
        ) -> Result<Option<T>, Response> {
            request
                .parameter(name)
                .map(|text| parse(text).ok_or_else(|| bad(format!("`{name}` is '{text}'; give {expected}"))))
                .transpose()
        }
        let moment =
            |name: &str| value(request, name, "seconds since 1970, such as 1767225600.25", nanoseconds);
        let (formats, metrics) =
            (Format::ALL.map(Format::name).join(", "), Metric::ALL.map(Metric::name).join(", "));
        let format = |text: &str| {
            Format::ALL
                .into_iter()
                .find(|format| format.name() == text)
                .map(Some)
                .or((text == "tks").then_some(None))
        };
        let limit = |text: &str| text.parse().ok().filter(|limit| (1..=MAX_LIMIT).contains(limit));
        let query = Self {
            from_ns: moment("from")?,
            to_ns: moment("to")?,
            last_ns: value(request, "last", "a number of seconds", nanoseconds)?,
            format: value(request, "format", &format!("one of tks, {formats}"), format)?
                .unwrap_or(Some(Format::ProfileJson)),
            metric: value(request, "metric", &format!("one of {metrics}"), |text| {
                Metric::ALL.into_iter().find(|metric| metric.name() == text)
            })?,
            limit: value(request, "limit", &format!("a number from 1 to {MAX_LIMIT}"), limit)?
                .unwrap_or(DEFAULT_LIMIT),
            class: request.parameter("class").map(str::to_owned),
        };
        if query.from_ns.zip(query.to_ns).is_some_and(|(from, to)| from >= to) {
            return Err(bad("`from` must be less than `to`".into()));
        }
        query
            .metric
            .into_iter()
            .try_for_each(|metric| check_sampled(metric, start).map_err(|why| not_profiled(&why)))?;
        Ok(query)
    }

    /// On the recording's clock.
    pub fn times(&self, Contents { start, end_ns, .. }: &Contents) -> Range<u64> {
        let moment = |unix_ns: u64| unix_ns.saturating_add(start.time_ns).saturating_sub(start.unix_time_ns);
        let from_ns = self
            .from_ns
            .map_or(0, moment)
            .max(self.last_ns.map_or(0, |last_ns| end_ns.saturating_sub(last_ns)));
        from_ns..self.to_ns.map_or(u64::MAX, moment).max(from_ns)
    }
}

pub(super) fn check_sampled(metric: Metric, start: &Start) -> Result<(), String> {
    match metric {
        _ if metric.is_sampled_by(start) => Ok(()),
        _ if metric.is_of_heap() => {
            Err(format!("allocations are not being sampled; start with {}", start.option("heap")))
        }
        Metric::Wall | Metric::OffCpu => {
            Err(format!("wall time is not being sampled; choose it with {}", start.option("clock")))
        }
        Metric::Events => Err("only an import has events; leave out the metric".into()),
        _ => Err("only allocations are being sampled".into()),
    }
}
