//! These are Go's `/debug/pprof/` routes, which `go tool pprof`, Parca and Grafana Alloy read.

use std::fmt::Display;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tickscope_analysis::metric::Metric;
use tickscope_export::pprof::{Limits, RunningTotals, Sums};
use tickscope_recorder::{Feed, Tap, lock};

use super::errors::{Answer, check_sampled, check_status};
use super::query::{RUNTIME_VALUES, shows_runtime};
use crate::http::{Request, Response};
use crate::program::{Pprof, Program};

const DEFAULT_SECONDS: u64 = 30;
const MAX_SECONDS: u64 = 600;
/// The most clients that can wait at once. Each has a recording of its own meanwhile.
const MAX_WAITING: usize = 8;
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct PprofRoutes {
    program: Arc<Program>,
    /// The tap that counts allocations from when serving began.
    all_allocations: Option<Tap>,
    /// What Alloy has been told of those, with a runtime's machinery and without.
    alloy_totals: [Mutex<RunningTotals>; 2],
    /// The number of clients that are waiting for their seconds to pass.
    waiting: AtomicUsize,
}

/// A waiting client's place in the count, and its tap. Both are given up when this is dropped.
struct Waiting<'a> {
    routes: &'a PprofRoutes,
    tap: Option<Tap>,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if let Some(tap) = self.tap {
            self.routes.program.now(|feed, _| feed.close(tap));
        }
        self.routes.waiting.fetch_sub(1, Relaxed);
    }
}

impl PprofRoutes {
    pub fn new(program: Arc<Program>) -> Self {
        let samples_heap = program.start.samples_heap();
        let all_allocations =
            samples_heap.then(|| program.now(|feed, now_ns| feed.open_heap_with_live(now_ns)));
        Self { program, all_allocations, alloy_totals: Default::default(), waiting: AtomicUsize::new(0) }
    }

    /// `name` is the path after `/debug/pprof/`.
    pub fn respond(&self, name: &str, request: &Request, is_wanted: &dyn Fn() -> bool) -> Answer {
        let metric = match name {
            "" => {
                return Ok(Response::new(Response::TEXT, "profile?seconds=30\nheap\nallocs\nblock\nmutex\n"));
            }
            "profile" => Metric::Samples,
            // As in Go, the first has the stacks that waited and the second those that made others wait.
            "block" => Metric::LockWait,
            "mutex" => Metric::LockBlame,
            "heap" => Metric::LiveBytes,
            "allocs" => Metric::AllocBytes,
            _ => {
                return Err(Response::pprof_error(
                    404,
                    "Unknown profile; there are profile, heap, allocs, block and mutex",
                ));
            }
        };
        if !matches!(&*request.method, "GET" | "HEAD") {
            return Err(Response::pprof_error(405, "use GET").with("Allow", "GET"));
        }
        check_status(&self.program).map_err(|why| Response::pprof_error(409, why))?;
        check_sampled(metric, &self.program.start).map_err(|why| Response::pprof_error(409, &why))?;
        let given = request.parameter("seconds");
        let seconds = given.and_then(|text| text.parse::<u64>().ok()).filter(|&seconds| seconds > 0);
        if seconds.is_some_and(|seconds| seconds > MAX_SECONDS) {
            return Err(Response::pprof_error(400, &format!("`seconds` can be at most {MAX_SECONDS}")));
        }
        let Some(shows_runtime) =
            request.parameter("runtime").map_or(Some(self.program.shows_runtime), shows_runtime)
        else {
            return Err(Response::pprof_error(400, &format!("`runtime` must be {RUNTIME_VALUES}")));
        };
        let fold_runtime = !shows_runtime;
        let limits = if request.is_from_alloy { Limits::PYROSCOPE } else { Limits::NONE };
        let (pprof, ending) = if name == "profile" {
            (self.time_over(seconds.unwrap_or(DEFAULT_SECONDS), None, limits, fold_runtime, is_wanted)?, "")
        } else if request.parameter("debug").is_some_and(|level| level != "0") {
            return Err(Response::pprof_error(400, "there is no text form; leave out `debug`"));
        } else if let Some(seconds) = seconds.filter(|_| !metric.is_of_heap()) {
            (self.time_over(seconds, Some(metric), limits, fold_runtime, is_wanted)?, "-delta")
        } else if let Some(seconds) = seconds {
            (self.heap_over(seconds, metric, limits, fold_runtime, is_wanted)?, "-delta")
        } else if given.is_some() {
            return Err(Response::pprof_error(400, "`seconds` must be a whole number above 0"));
        } else if !metric.is_of_heap() && request.is_from_alloy {
            let why = "each scrape would count the same waits again; set `delta = true` for this profile";
            return Err(Response::pprof_error(400, why));
        } else if !metric.is_of_heap() {
            let recent = self.program.host.recent().ok_or_else(ended)?;
            (self.program.time_pprof(recent, Some(metric), Limits::NONE, fold_runtime).map_err(failed)?, "")
        } else {
            (self.heap_now(metric, request.is_from_alloy, fold_runtime)?, "")
        };
        Ok(Response::new("application/octet-stream", pprof.bytes)
            .with("Content-Disposition", format!("attachment; filename=\"{name}{ending}\"")))
    }

    fn heap_now(&self, metric: Metric, is_for_alloy: bool, fold_runtime: bool) -> Result<Pprof, Response> {
        let tap = self.all_allocations.ok_or_else(ended)?;
        // The lock comes first, so that scrapes are counted in the order of their states.
        let totals = is_for_alloy.then(|| lock(&self.alloy_totals[usize::from(fold_runtime)]));
        let state = self.program.now(|feed, now_ns| feed.heap(tap, now_ns)).ok_or_else(ended)?;
        let encode = |sums: &Sums<'_>| match totals {
            Some(mut totals) => totals.gzipped(sums, Limits::PYROSCOPE),
            None => sums.gzipped(Limits::NONE),
        };
        self.program.heap_pprof(state.as_of_its_end(), metric, fold_runtime, encode).map_err(failed)
    }

    fn time_over(
        &self,
        seconds: u64,
        metric: Option<Metric>,
        limits: Limits,
        fold_runtime: bool,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<Pprof, Response> {
        let (_waiting, tap, ()) =
            self.wait(seconds, is_wanted, |feed, now_ns| (feed.open_time(now_ns), ()))?;
        let samples = self.program.now(|feed, now_ns| feed.cut_time(tap, now_ns)).ok_or_else(ended)?;
        self.program.time_pprof(samples, metric, limits, fold_runtime).map_err(failed)
    }

    fn heap_over(
        &self,
        seconds: u64,
        metric: Metric,
        limits: Limits,
        fold_runtime: bool,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<Pprof, Response> {
        let (_waiting, tap, earlier) = self.wait(seconds, is_wanted, |feed, now_ns| {
            let tap = feed.open_heap(now_ns);
            (tap, feed.heap(tap, now_ns))
        })?;
        let later = self.program.now(|feed, now_ns| feed.heap(tap, now_ns));
        let (later, earlier) = later.zip(earlier).ok_or_else(ended)?;
        self.program
            .heap_pprof(later.less_live_in(earlier), metric, fold_runtime, |sums| sums.gzipped(limits))
            .map_err(failed)
    }

    /// Opens a tap with `open`, and lets the seconds pass. If profiling ends meanwhile, the client gets what there is.
    fn wait<T>(
        &self,
        seconds: u64,
        is_wanted: &dyn Fn() -> bool,
        open: impl FnOnce(&mut Feed, u64) -> (Tap, T),
    ) -> Result<(Waiting<'_>, Tap, T), Response> {
        let others = self.waiting.fetch_add(1, Relaxed);
        let mut waiting = Waiting { routes: self, tap: None };
        if others >= MAX_WAITING {
            let why = format!("{MAX_WAITING} profiles are being taken; try again");
            return Err(Response::pprof_error(503, &why).with("Retry-After", "1"));
        }
        let (tap, opened) = self.program.now(open);
        let deadline = Instant::now() + Duration::from_secs(seconds);
        waiting.tap = Some(tap);
        while Instant::now() < deadline && is_wanted() && check_status(&self.program).is_ok() {
            std::thread::sleep(deadline.saturating_duration_since(Instant::now()).min(POLL_INTERVAL));
        }
        Ok((waiting, tap, opened))
    }
}

fn failed(why: impl Display) -> Response {
    Response::pprof_error(500, &format!("the profile could not be made: {why}"))
}

fn ended() -> Response {
    failed("profiling has ended")
}
