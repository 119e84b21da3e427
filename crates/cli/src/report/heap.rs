//! This file writes the parts of a text report that only allocations have.

use std::io;

use tickscope_analysis::model::{Call, Profile};
use tickscope_analysis::totals::Totals;
use tickscope_analysis::tree::Leak;
use tickscope_format::Recording;
use tickscope_text::{counted, duration, file_name, inert, percent, share, size};
use unicode_width::UnicodeWidthStr;

use super::table::{HEADING_WIDTH, Printer};
use crate::failure::Failure;
use crate::input::Input;
use crate::terminal::{BOLD, DIM, fit, heat};

const LEAK_FRAMES: usize = 8;
const LEAK_INDENT: &str = "       ";
const LEAK_NAME_WIDTH: usize = 48;
const TIMELINE_ROWS: usize = 25;
const CHART_WIDTH: usize = 50;

/// Cuts the timeline into about `parts` runs of steps. Returns the most in each, and how many steps a run has.
fn coarsened(timeline: &[u64], parts: usize) -> (Vec<u64>, usize) {
    let run = timeline.len().div_ceil(parts).max(1);
    (timeline.chunks(run).map(|steps| steps.iter().copied().max().unwrap_or(0)).collect(), run)
}

/// A program can free its leak as it shuts down, and the list for the end then lacks it.
pub(super) fn shutdown_note(
    input: &Input,
    recording: &Recording,
    profile: &Profile<'_>,
) -> Result<Option<String>, Failure> {
    // The time is rounded down to what the user will type.
    let Some(peak_ms) = profile.late_peak_ns().map(|peak_ns| peak_ns / 1_000_000) else { return Ok(None) };
    let freed = profile.growth_freed_since(&input.profile_at(recording, peak_ms * 1_000_000)?);
    Ok((freed > profile.totals().at_peak.bytes / 10).then(|| {
        format!(
            "{} that was still growing was freed before the end, as when a program shuts down. To see it, add --at {:.3}.",
            size(freed),
            peak_ms as f64 / 1000.0
        )
    }))
}

impl Printer<'_> {
    fn elapsed(&self, time_ns: u64) -> String {
        duration(time_ns.saturating_sub(self.profile.contents.start.time_ns))
    }

    pub(super) fn live_moment(&self) -> String {
        self.profile.heap.live_at_ns.map_or("the end".into(), |time_ns| self.elapsed(time_ns))
    }

    pub(super) fn heap_overview(&self) -> String {
        let Totals { allocated, live, at_peak, .. } = self.profile.quality.totals;
        // The time of the peak is known only for what passed the filters.
        let is_whole_peak = self.profile.heap.timeline.iter().max() == Some(&at_peak.bytes);
        let when = if is_whole_peak {
            format!(" at {}", self.elapsed(self.profile.heap.peak_ns))
        } else {
            String::new()
        };
        format!(
            "{} allocated in {}; the peak was {}{when}, and {} was live at {}",
            size(allocated.bytes),
            counted(allocated.objects, "object"),
            size(at_peak.bytes),
            size(live.bytes),
            self.live_moment()
        )
    }

    /// Writes live bytes over time, in one line.
    pub(super) fn sparkline(&mut self) -> io::Result<()> {
        let room = self
            .screen
            .width
            .map_or(CHART_WIDTH, |width| width.saturating_sub(HEADING_WIDTH + 16).min(CHART_WIDTH));
        let (heights, _) = coarsened(&self.profile.heap.timeline, room.max(1));
        let most = heights.iter().copied().max().unwrap_or(0);
        let bars = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
        let line: String =
            heights.iter().map(|&bytes| bars[(8.0 * share(bytes, most)).ceil() as usize]).collect();
        self.headed_unwrapped("Live", &format!("{line} up to {}", size(most)))
    }

    pub(super) fn timeline(&mut self) -> io::Result<()> {
        let (heights, run) = coarsened(&self.profile.heap.timeline, TIMELINE_ROWS);
        let most = heights.iter().copied().max().unwrap_or(0);
        let room = self.screen.width.map_or(CHART_WIDTH, |width| width.saturating_sub(22).min(CHART_WIDTH));
        writeln!(self.out, "{}", self.screen.paint(BOLD, format_args!("{:>9}  {:>9}", "From", "Most live")))?;
        for (row, &bytes) in heights.iter().enumerate() {
            let from = duration(self.profile.heap.step_ns * (row * run) as u64);
            let bar = "█".repeat((room as f64 * share(bytes, most)).round() as usize);
            writeln!(self.out, "{}", format!("{from:>9}  {:>9}  {bar}", size(bytes)).trim_end())?;
        }
        Ok(())
    }

    pub(super) fn leaks(&mut self, leaks: &[Leak<'_>]) -> io::Result<()> {
        let whole = self.profile.totals().live.bytes;
        if leaks.is_empty() {
            writeln!(self.out, "No sampled allocation was live at {}.", self.live_moment())?;
        }
        for (index, leak) in leaks.iter().enumerate() {
            if index > 0 {
                writeln!(self.out)?;
            }
            if index == 0 && leak.growth > 0 {
                writeln!(self.out, "{}", self.screen.paint(BOLD, "Still growing"))?;
            } else if index > 0 && leak.growth == 0 && leaks[index - 1].growth > 0 {
                writeln!(self.out, "{}", self.screen.paint(BOLD, "Held, with no steady growth"))?;
            }
            let Totals { live, allocated, .. } = leak.totals;
            let held = format!("{:>6} {}", percent(live.bytes, whole), size(live.bytes));
            let held = self.screen.paint(heat(share(live.bytes, whole)).bold(), held);
            write!(self.out, "{held} in {}", counted(live.objects, "object"))?;
            if let Some(class) = leak.class {
                write!(self.out, " of {}", inert(class))?;
            }
            if allocated.bytes >= live.bytes {
                write!(self.out, ", of {} allocated here", size(allocated.bytes))?;
            }
            if leak.growth > 0 {
                write!(
                    self.out,
                    "; {} more in the last {}",
                    size(leak.growth),
                    duration(self.profile.heap.growth_ns)
                )?;
            }
            writeln!(self.out)?;
            let (shown, more) = leak.calls.split_at(leak.calls.len().min(LEAK_FRAMES));
            self.leak_frames(shown)?;
            let more = (!more.is_empty()).then(|| format!("… {}", counted(more.len() as u64, "more frame")));
            if let Some(ending) = more.as_deref().or(leak.marker) {
                writeln!(self.out, "{LEAK_INDENT}{}", self.screen.paint(DIM, ending))?;
            }
        }
        Ok(())
    }

    /// A call's file and line, or else its module.
    pub(super) fn place_of(&self, call: &Call<'_>) -> String {
        match (file_name(call.file), call.line) {
            ("", _) => self.profile.module_name(&self.profile.functions[call.function as usize]).to_owned(),
            (file, 0) => file.to_owned(),
            (file, line) => format!("{file}:{line}"),
        }
    }

    fn leak_frames(&mut self, calls: &[Call<'_>]) -> io::Result<()> {
        let function_of = |call: &Call<'_>| &self.profile.functions[call.function as usize];
        let room = self.screen.width.map(|width| width.saturating_sub(LEAK_INDENT.len()));
        let cut = |text: &str, width: Option<usize>| fit(&inert(text), width.unwrap_or(usize::MAX));
        let name_room = room.map(|room| room * 2 / 3);
        let names = Vec::from_iter(calls.iter().map(|call| cut(&function_of(call).name, name_room)));
        let name_width = names.iter().map(|name| name.width()).max().unwrap_or(0).min(LEAK_NAME_WIDTH);
        for (call, name) in calls.iter().zip(names) {
            let place = self.place_of(call);
            let gap = name_width.saturating_sub(name.width()) + 2;
            let place = cut(&place, room.map(|room| room.saturating_sub(name.width() + gap)));
            writeln!(self.out, "{LEAK_INDENT}{name}{:gap$}{}", "", self.screen.paint(DIM, place))?;
        }
        Ok(())
    }
}
