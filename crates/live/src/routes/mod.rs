//! What is served of a running program. docs/live.md describes each route.

mod go;
mod isolates;
mod query;
mod samples;

use std::io;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;
use serde_json::json;
use tickscope_analysis::model::{Metric, Profile};
use tickscope_analysis::sources::Allowed;
use tickscope_export::{Format, html};
use tickscope_format::Recording;
use tickscope_recorder::Tap;

use self::isolates::IsolateId;
use self::query::Query;
use crate::http::{Request, Response};
use crate::program::{Program, Status};
use crate::threads::lock;

/// Past this many, the isolates that were cleared longest ago are forgotten.
const MAX_CLEARED: usize = 1 << 16;
const ROUTES: &str = "/, /isolates, /profile, /samples, /allocations, /clear, those four under /isolates/ID, and /debug/pprof/";

type Answer = Result<Response, Response>;

pub struct Routes {
    program: Arc<Program>,
    pub sources: Mutex<Allowed>,
    /// It counts allocations from when serving began.
    all_allocations: Option<Tap>,
    /// When all samples were last cleared, and each isolate's. The recording and the session keep theirs.
    cleared: Mutex<FxHashMap<Option<IsolateId>, u64>>,
    waiting: AtomicUsize,
}

fn failed(error: io::Error) -> Response {
    Response::error(500, "internal", format!("the profile could not be made: {error}"))
}

fn not_profiled(why: &str) -> Response {
    Response::error(409, "not-profiled", why)
}

impl Routes {
    pub fn new(program: Arc<Program>) -> Self {
        let all_allocations = program
            .start
            .samples_heap()
            .then(|| program.now(|feed, now_ns| feed.open_heap_with_live(now_ns)));
        Self {
            program,
            sources: Mutex::default(),
            all_allocations,
            cleared: Mutex::default(),
            waiting: AtomicUsize::new(0),
        }
    }

    /// A route that waits ends early once `is_wanted` says no.
    pub fn respond(&self, request: &Request, is_wanted: &dyn Fn() -> bool) -> Response {
        let segments = request.path.split('/').filter(|segment| !segment.is_empty());
        let segments = Vec::from_iter(
            segments.map(|segment| percent_encoding::percent_decode_str(segment).decode_utf8_lossy()),
        );
        let answer = match Vec::from_iter(segments.iter().map(|segment| &**segment))[..] {
            ["debug", "pprof", ref rest @ ..] => Ok(self.respond_as_go(&rest.join("/"), request, is_wanted)),
            ["isolates", isolate, route] if !matches!(route, "isolates") => {
                self.route(route, Some(isolate), request)
            }
            [route] => self.route(route, None, request),
            [] => self.route("", None, request),
            _ => self.route("?", None, request),
        };
        answer.unwrap_or_else(|refusal| refusal)
    }

    /// For a thread of someone else's server.
    pub fn respond_for_host(&self, request: &Request) -> Response {
        let answer = crate::on_own_thread(self.program.own_work, || self.respond(request, &|| true));
        answer.unwrap_or_else(|| Response::error(503, "busy", "no thread could be started; try again"))
    }

    /// Why nothing can be answered now, if that is so.
    fn check_status(&self) -> Result<Status, &'static str> {
        match self.program.host.catch_up() {
            Status::Ended => Err("profiling has ended"),
            Status::Forked => Err("the session belongs to the parent process; start another in the child"),
            status => Ok(status),
        }
    }

    fn route(&self, route: &str, isolate: Option<&str>, request: &Request) -> Answer {
        let (method, parameters): (_, &[&str]) = match route {
            "" => ("GET", &["from", "to", "last"]),
            "isolates" => ("GET", &[]),
            "profile" => ("GET", &["from", "to", "last", "format", "metric"]),
            "samples" => ("GET", &["from", "to", "last", "limit"]),
            "allocations" => ("GET", &["from", "to", "last", "limit", "class"]),
            "clear" => ("POST", &[]),
            _ => {
                return Err(Response::error(
                    404,
                    "unknown-route",
                    format!("there is no such route; there are {ROUTES}"),
                ));
            }
        };
        if request.method != method && (method, &*request.method) != ("GET", "HEAD") {
            return Err(Response::error(405, "wrong-method", format!("use {method} for this route"))
                .with("Allow", method));
        }
        let query = Query::parse(request, parameters, &self.program.start)?;
        let status = self.check_status().map_err(not_profiled)?;
        let work = |recording: Recording| {
            let isolate = isolate.map(|name| self.find_isolate(name, &recording)).transpose()?;
            if route == "clear" {
                return Ok(self.clear(isolate, &recording));
            }
            let recording = self.narrow(recording, isolate, &query)?;
            let is_empty = recording.contents.sample_count + recording.contents.allocation_count == 0;
            match route {
                "isolates" => self.list_isolates(&recording, status),
                _ if isolate.is_some() && is_empty && status == Status::Paused => {
                    Err(not_profiled("the isolate has no samples, and sampling is paused"))
                }
                "samples" | "allocations" => samples::write(&recording, route == "allocations", &query),
                "profile" => self.export(&recording, query.format, &query),
                _ => self.export(&recording, Some(Format::Html), &query),
            }
        };
        let is_of_code = route.is_empty() || query.format.is_none_or(|format| format == Format::Html);
        let recent = || {
            self.program.host.recent().map(|recent| if is_of_code { recent } else { recent.without_code() })
        };
        self.program.with_named(recent, work).map_err(failed)?
    }

    fn clear(&self, isolate: Option<IsolateId>, recording: &Recording) -> Response {
        let mut cleared = lock(&self.cleared);
        if isolate.is_none() {
            cleared.clear();
        } else if cleared.len() >= MAX_CLEARED {
            let oldest = cleared
                .iter()
                .filter(|(isolate, _)| isolate.is_some())
                .min_by_key(|&(_, time_ns)| time_ns)
                .map(|(&isolate, _)| isolate);
            oldest.into_iter().for_each(|oldest| _ = cleared.remove(&oldest));
        }
        cleared.insert(isolate, recording.contents.end_ns + 1);
        Response::json(json!({"type": "Success"}))
    }

    fn narrow(
        &self,
        recording: Recording,
        isolate: Option<IsolateId>,
        query: &Query,
    ) -> Result<Recording, Response> {
        let (cleared, mut times) = (lock(&self.cleared), query.times(&recording.contents));
        let cleared_at = |isolate: Option<IsolateId>| cleared.get(&isolate).copied().unwrap_or(0);
        times.start = times.start.max(cleared_at(None)).max(cleared_at(isolate));
        if isolate.is_none() && cleared.is_empty() && times == (0..u64::MAX) {
            return Ok(recording);
        }
        let since = |process: u32, id: u64| {
            let own = Some(IsolateId { pid: recording.contents.processes[process as usize].pid, id });
            (isolate.is_none() || own == isolate).then(|| cleared_at(own))
        };
        tickscope_analysis::subset(&recording, times, since).map_err(|error| failed(io::Error::other(error)))
    }

    /// No format is the recording itself.
    fn export(&self, recording: &Recording, format: Option<Format>, query: &Query) -> Answer {
        let (mut body, metric) = (Vec::new(), query.metric.unwrap_or(Metric::natural(&recording.contents)));
        let Some(format) = format else {
            recording.copy_to(&mut body).map_err(failed)?;
            return Ok(Response::new("application/octet-stream", body));
        };
        let profile = Profile::build(recording, &Default::default(), &mut |_| {})
            .map_err(|error| failed(io::Error::other(error)))?;
        let page = html::Page { sources: lock(&self.sources).clone(), is_live: true, comparison: None };
        if format == Format::Html {
            page.write(&profile, metric, &mut body).map(drop)
        } else {
            format.write(&profile, metric, &mut body)
        }
        .map_err(failed)?;
        Ok(Response::new(format.media_type(), body))
    }
}
