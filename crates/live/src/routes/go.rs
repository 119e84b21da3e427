//! Go's `/debug/pprof/` routes, which `go tool pprof`, Parca and Grafana Alloy read.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tickscope_analysis::model::Metric;
use tickscope_export::pprof::Limits;
use tickscope_recorder::{Feed, Tap};

use super::Routes;
use super::query::check_sampled;
use crate::http::{Request, Response};
use crate::program::Packed;

const DEFAULT_SECONDS: u64 = 30;
const MAX_SECONDS: u64 = 600;
/// Each has a recording of its own meanwhile.
const MAX_WAITING: usize = 8;
const LOOK_EVERY: Duration = Duration::from_millis(100);

/// A tap that a client waits on.
struct Waiting<'a>(&'a Routes, Option<Tap>);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.1.into_iter().for_each(|tap| self.0.program.now(|feed, _| feed.close(tap)));
        self.0.waiting.fetch_sub(1, Relaxed);
    }
}

impl Routes {
    pub(super) fn respond_as_go(
        &self,
        name: &str,
        request: &Request,
        is_wanted: &dyn Fn() -> bool,
    ) -> Response {
        let metric = match name {
            "" => return Response::new(Response::TEXT, "profile?seconds=30\nheap\nallocs\n"),
            "profile" => Metric::Samples,
            "heap" => Metric::LiveBytes,
            "allocs" => Metric::AllocBytes,
            _ => return Response::pprof_error(404, "Unknown profile; there are profile, heap and allocs"),
        };
        let seconds =
            request.parameter("seconds").map(|text| text.parse::<u64>().ok().filter(|&seconds| seconds > 0));
        let checked = self
            .check_status()
            .map_err(str::to_owned)
            .and_then(|_| check_sampled(metric, &self.program.start));
        let packed = match (checked, seconds) {
            _ if !matches!(&*request.method, "GET" | "HEAD") => {
                Err(Response::pprof_error(405, "use GET").with("Allow", "GET"))
            }
            (Err(why), _) => Err(Response::pprof_error(409, &why)),
            (_, Some(Some(seconds))) if seconds > MAX_SECONDS => {
                Err(Response::pprof_error(400, &format!("`seconds` can be at most {MAX_SECONDS}")))
            }
            _ if name == "profile" => self.time_over(seconds.flatten().unwrap_or(DEFAULT_SECONDS), is_wanted),
            _ if request.parameter("debug").is_some_and(|level| level != "0") => {
                Err(Response::pprof_error(400, "there is no text form; leave out `debug`"))
            }
            (_, Some(None)) => Err(Response::pprof_error(400, "`seconds` must be a whole number above 0")),
            (_, Some(Some(seconds))) => self.heap_over(seconds, metric, is_wanted),
            (_, None) => {
                let state = self
                    .all_allocations
                    .and_then(|tap| self.program.now(|feed, now_ns| feed.heap(tap, now_ns)));
                made(state.map(|state| self.program.pack_heap(state.as_of_its_end(), metric, Limits::NONE)))
            }
        };
        let ending = if name != "profile" && seconds.is_some() { "-delta" } else { "" };
        let answer = |packed: Packed| {
            Response::new("application/octet-stream", packed.bytes)
                .with("Content-Disposition", format!("attachment; filename=\"{name}{ending}\""))
        };
        packed.map_or_else(|refusal| refusal, answer)
    }

    fn time_over(&self, seconds: u64, is_wanted: &dyn Fn() -> bool) -> Result<Packed, Response> {
        let (_waiting, tap, ()) =
            self.wait(seconds, is_wanted, |feed, now_ns| (feed.open_time(now_ns), ()))?;
        let unnamed = self.program.now(|feed, now_ns| feed.cut_time(tap, now_ns));
        made(unnamed.map(|unnamed| self.program.pack_time(unnamed, Limits::NONE)))
    }

    fn heap_over(
        &self,
        seconds: u64,
        metric: Metric,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<Packed, Response> {
        let (_waiting, tap, earlier) = self.wait(seconds, is_wanted, |feed, now_ns| {
            let tap = feed.open_heap(now_ns);
            (tap, feed.heap(tap, now_ns))
        })?;
        let states = self.program.now(|feed, now_ns| feed.heap(tap, now_ns)).zip(earlier);
        made(states.map(|(later, earlier)| {
            self.program.pack_heap(later.less_live_in(earlier), metric, Limits::NONE)
        }))
    }

    /// If profiling ends meanwhile, the client gets what there is.
    fn wait<T>(
        &self,
        seconds: u64,
        is_wanted: &dyn Fn() -> bool,
        open: impl FnOnce(&mut Feed, u64) -> (Tap, T),
    ) -> Result<(Waiting<'_>, Tap, T), Response> {
        let (others, mut waiting) = (self.waiting.fetch_add(1, Relaxed), Waiting(self, None));
        if others >= MAX_WAITING {
            return Err(Response::pprof_error(
                503,
                &format!("{MAX_WAITING} profiles are being taken; try again"),
            )
            .with("Retry-After", "1"));
        }
        let ((tap, opened), deadline) =
            (self.program.now(open), Instant::now() + Duration::from_secs(seconds));
        waiting.1 = Some(tap);
        while Instant::now() < deadline && is_wanted() && self.check_status().is_ok() {
            std::thread::sleep(deadline.saturating_duration_since(Instant::now()).min(LOOK_EVERY));
        }
        Ok((waiting, tap, opened))
    }
}

fn made(packed: Option<io::Result<Packed>>) -> Result<Packed, Response> {
    let packed = packed.unwrap_or_else(|| Err(io::Error::other("profiling has ended")));
    packed.map_err(|error| Response::pprof_error(500, &format!("the profile could not be made: {error}")))
}
