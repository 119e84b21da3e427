//! The routes answer requests for a running program's profiles. docs/live.md describes each.

mod errors;
mod isolates;
mod pprof;
mod query;
mod samples;

use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;
use serde_json::json;
use tickscope_analysis::metric::Metric;
use tickscope_analysis::sources::AllowedSources;
use tickscope_export::{Format, html};
use tickscope_format::Recording;
use tickscope_recorder::lock;

use self::errors::{Answer, check_status, failed, not_profiled};
use self::isolates::IsolateId;
use self::pprof::PprofRoutes;
use self::query::Query;
use crate::http::{Request, Response};
use crate::program::{Program, Status, whole_profile};
use crate::threads::on_own_thread;

/// Past this many, the isolates that were cleared longest ago are forgotten.
const MAX_CLEARED: usize = 1 << 16;
const ROUTES: &str = "/, /isolates, /profile, /samples, /allocations, /clear, those four under /isolates/ID, /dump, /dump.json, and /debug/pprof/";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Route {
    Viewer,
    Isolates,
    Profile,
    Samples,
    Allocations,
    Clear,
    Dump { as_json: bool },
}

pub struct Routes {
    program: Arc<Program>,
    /// The source files that the viewer may show.
    pub sources: Mutex<AllowedSources>,
    pprof: PprofRoutes,
    /// When each isolate's samples were last cleared, and under `None` all samples. The recording and the session keep
    /// theirs.
    cleared: Mutex<FxHashMap<Option<IsolateId>, u64>>,
}

impl Routes {
    pub fn new(program: Arc<Program>) -> Self {
        let pprof = PprofRoutes::new(Arc::clone(&program));
        Self { program, sources: Mutex::default(), pprof, cleared: Mutex::default() }
    }

    /// A route that waits ends early once `is_wanted` says no.
    pub fn respond(&self, request: &Request, is_wanted: &dyn Fn() -> bool) -> Response {
        let segments = request.path.split('/').filter(|segment| !segment.is_empty());
        let segments = Vec::from_iter(
            segments.map(|segment| percent_encoding::percent_decode_str(segment).decode_utf8_lossy()),
        );
        let answer = match Vec::from_iter(segments.iter().map(|segment| &**segment))[..] {
            ["debug", "pprof", ref rest @ ..] => self.pprof.respond(&rest.join("/"), request, is_wanted),
            ["isolates", isolate, route] if route != "isolates" => self.route(route, Some(isolate), request),
            [route] => self.route(route, None, request),
            [] => self.route("", None, request),
            _ => Err(unknown_route()),
        };
        answer.unwrap_or_else(|refusal| refusal)
    }

    /// Like [`Self::respond`], for a thread of the program's own server, whose stack may be small.
    pub fn respond_for_host(&self, request: &Request) -> Response {
        let answer = on_own_thread(self.program.own_work, || self.respond(request, &|| true));
        answer.unwrap_or_else(|| Response::error(503, "busy", "no thread could be started; try again"))
    }

    fn route(&self, name: &str, isolate: Option<&str>, request: &Request) -> Answer {
        let (route, parameters): (_, &[&str]) = match name {
            "" => (Route::Viewer, &["from", "to", "last", "runtime"]),
            "isolates" => (Route::Isolates, &[]),
            "profile" => (Route::Profile, &["from", "to", "last", "format", "metric", "runtime"]),
            "samples" => (Route::Samples, &["from", "to", "last", "limit", "runtime"]),
            "allocations" => (Route::Allocations, &["from", "to", "last", "limit", "class", "runtime"]),
            "clear" => (Route::Clear, &[]),
            "dump" | "dump.json" if isolate.is_none() => {
                (Route::Dump { as_json: name != "dump" }, &["runtime"])
            }
            _ => return Err(unknown_route()),
        };
        let method = if route == Route::Clear { "POST" } else { "GET" };
        if request.method != method && (method, &*request.method) != ("GET", "HEAD") {
            return Err(Response::error(405, "wrong-method", format!("use {method} for this route"))
                .with("Allow", method));
        }
        let query = Query::parse(request, parameters, &self.program.start)?;
        let status = check_status(&self.program).map_err(not_profiled)?;
        if let Route::Dump { as_json } = route {
            let body = self.program.dump(as_json, query.shows_runtime.unwrap_or(self.program.shows_runtime));
            let media_type = if as_json { "application/json" } else { "text/plain; charset=utf-8" };
            return Ok(Response::new(media_type, body.map_err(not_profiled)?));
        }
        let work = |recording: Recording| {
            let host = &*self.program.host;
            let isolate = isolate.map(|name| isolates::find(host, &recording, name)).transpose()?;
            if route == Route::Clear {
                return Ok(self.clear(isolate, &recording));
            }
            let recording = self.narrow(recording, isolate, &query)?;
            let is_empty = recording.contents.sample_count + recording.contents.allocation_count == 0;
            if isolate.is_some() && is_empty && status == Status::Paused {
                return Err(not_profiled("the isolate has no samples, and sampling is paused"));
            }
            match route {
                Route::Isolates => isolates::list(host, &recording, status),
                Route::Samples | Route::Allocations => {
                    let shows_runtime = query.shows_runtime.unwrap_or(self.program.shows_runtime);
                    samples::write(&recording, route == Route::Allocations, !shows_runtime, &query)
                }
                Route::Profile => self.export(&recording, query.format, isolate, &query),
                _ => self.export(&recording, Some(Format::Html), isolate, &query),
            }
        };
        let with_code = route == Route::Viewer || query.format.is_none_or(|format| format == Format::Html);
        self.program.with_recent(with_code, work).map_err(failed)?
    }

    /// Hides the samples so far, of one isolate or of all, from later requests.
    fn clear(&self, isolate: Option<IsolateId>, recording: &Recording) -> Response {
        let mut cleared = lock(&self.cleared);
        if isolate.is_none() {
            cleared.clear();
        } else if cleared.len() >= MAX_CLEARED {
            let of_isolates = cleared.iter().filter(|(isolate, _)| isolate.is_some());
            if let Some((&oldest, _)) = of_isolates.min_by_key(|&(_, time_ns)| time_ns) {
                cleared.remove(&oldest);
            }
        }
        cleared.insert(isolate, recording.contents.end_ns + 1);
        Response::json(json!({"type": "Success"}))
    }

    /// Keeps the samples that were asked for, by isolate and time, and have not been cleared.
    fn narrow(
        &self,
        recording: Recording,
        isolate: Option<IsolateId>,
        query: &Query,
    ) -> Result<Recording, Response> {
        let cleared = lock(&self.cleared);
        let mut times = query.times(&recording.contents);
        let cleared_at = |isolate: Option<IsolateId>| cleared.get(&isolate).copied().unwrap_or(0);
        times.start = times.start.max(cleared_at(None)).max(cleared_at(isolate));
        if isolate.is_none() && cleared.is_empty() && times == (0..u64::MAX) {
            return Ok(recording);
        }
        let since = |process: u32, id: u64| {
            let own = Some(IsolateId { pid: recording.contents.processes[process as usize].pid, id });
            (isolate.is_none() || own == isolate).then(|| cleared_at(own))
        };
        tickscope_analysis::subset(&recording, times, since).map_err(failed)
    }

    /// With no format, the answer is the recording itself.
    fn export(
        &self,
        recording: &Recording,
        format: Option<Format>,
        isolate: Option<IsolateId>,
        query: &Query,
    ) -> Answer {
        let mut body = Vec::new();
        let metric = query.metric.unwrap_or(Metric::default_for(&recording.contents));
        let Some(format) = format else {
            recording.copy_to(&mut body).map_err(failed)?;
            return Ok(Response::new("application/octet-stream", body));
        };
        let shows_runtime =
            query.shows_runtime.unwrap_or(self.program.shows_runtime || !format.folds_runtime());
        let mut profile =
            whole_profile(recording, !shows_runtime && format != Format::Html).map_err(failed)?;
        // The recording itself has been narrowed, so its profile does not know.
        profile.filtered_by.extend(isolate.map(|_| "isolate"));
        profile.filtered_by.extend(query.has_times().then_some("time"));
        if format == Format::Html {
            let page = html::Page {
                sources: lock(&self.sources).clone(),
                is_live: true,
                comparison: None,
                shows_runtime,
            };
            page.write(&profile, metric, &mut body).map_err(failed)?;
        } else {
            format.write(&profile, metric, &mut body).map_err(failed)?;
        }
        Ok(Response::new(format.media_type(), body))
    }
}

fn unknown_route() -> Response {
    Response::error(404, "unknown-route", format!("there is no such route; there are {ROUTES}"))
}
