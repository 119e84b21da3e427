//! The parts of a text report that only allocations have.

use std::io;

use tickscope_analysis::model::{Leak, Profile, Totals};
use tickscope_text::{counted, duration, file_name, inert, percent, share, size};
use unicode_width::UnicodeWidthStr;

use super::table::{BOLD, DIM, HEADING_WIDTH, Printer, heat};
use crate::terminal::fit;

const LEAK_FRAMES: usize = 8;
const LEAK_NAME_WIDTH: usize = 48;
const TIMELINE_ROWS: usize = 25;
const CHART_WIDTH: usize = 50;

/// The most in each of about `parts` runs of steps, with how many steps a run has.
fn coarsened(timeline: &[u64], parts: usize) -> (Vec<u64>, usize) {
    let run = timeline.len().div_ceil(parts).max(1);
    (timeline.chunks(run).map(|steps| steps.iter().copied().max().unwrap_or(0)).collect(), run)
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

    /// Live bytes over time, in one line.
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
        self.pointer("Live", &format!("{line} up to {}", size(most)))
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
        let Profile { functions, .. } = self.profile;
        let whole = self.profile.totals().live.bytes;
        if leaks.is_empty() {
            writeln!(self.out, "No sampled allocation was live at {}.", self.live_moment())?;
        }
        for (index, Leak { calls, class, marker, totals: Totals { live, allocated, .. } }) in
            leaks.iter().enumerate()
        {
            let mut rest = format!("in {}", counted(live.objects, "object"));
            rest.extend(class.map(|class| format!(" of {}", inert(class))));
            rest.extend(
                (allocated.bytes >= live.bytes)
                    .then(|| format!(", of {} allocated here", size(allocated.bytes))),
            );
            let held = format!("{:>6} {}", percent(live.bytes, whole), size(live.bytes));
            let held = self.screen.paint(heat(share(live.bytes, whole)).bold(), held);
            writeln!(self.out, "{}{held} {rest}", if index > 0 { "\n" } else { "" })?;
            let room = self.screen.width.map(|width| width.saturating_sub(7));
            let cut = |text: &str, width: Option<usize>| {
                width.map_or(inert(text).into_owned(), |width| fit(&inert(text), width))
            };
            let shown = &calls[..calls.len().min(LEAK_FRAMES)];
            let names: Vec<String> = shown
                .iter()
                .map(|call| cut(&functions[call.function as usize].name, room.map(|room| room * 2 / 3)))
                .collect();
            let name_width = names.iter().map(|name| name.width()).max().unwrap_or(0).min(LEAK_NAME_WIDTH);
            for (call, name) in shown.iter().zip(names) {
                let place = match (file_name(call.file), call.line) {
                    ("", _) => self.profile.module_name(&functions[call.function as usize]).to_owned(),
                    (file, 0) => file.to_owned(),
                    (file, line) => format!("{file}:{line}"),
                };
                let gap = name_width.saturating_sub(name.width()) + 2;
                let place = cut(&place, room.map(|room| room.saturating_sub(name.width() + gap)));
                writeln!(self.out, "{:7}{name}{:gap$}{}", "", "", self.screen.paint(DIM, place))?;
            }
            let more = (calls.len() > shown.len())
                .then(|| format!("… {}", counted((calls.len() - shown.len()) as u64, "more frame")));
            if let Some(ending) = more.as_deref().or(*marker) {
                writeln!(self.out, "{:7}{}", "", self.screen.paint(DIM, ending))?;
            }
        }
        Ok(())
    }
}
