//! This file writes a report as text: an overview, the rows, and how far they can be trusted.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io;

use tickscope_analysis::code_table::FOREVER;
use tickscope_analysis::metric::Metric;
use tickscope_analysis::model::{LeftOut, Profile, Region};
use tickscope_analysis::totals::Totals;
use tickscope_analysis::tree::{Grouping, Label, TreeRow};
use tickscope_text::{count, counted, duration, inert, percent, size};

use super::body::{Body, View};
use super::table::{Line, Printer};
use crate::terminal::{BOLD, DIM, fit, moment, more_rows};
use crate::{folding, metrics};

impl Printer<'_> {
    pub(super) fn report(
        &mut self,
        body: &Body<'_>,
        left_out: usize,
        first_note: Option<&str>,
    ) -> io::Result<()> {
        let Profile { contents, quality, .. } = self.profile;
        let command = fit(&inert(&contents.start.command.join(" ")), self.screen.width.unwrap_or(200));
        writeln!(self.out, "{}", self.screen.paint(BOLD, command))?;
        if !matches!(body, Body::Memory(_)) {
            self.overview()?;
        }
        let shows_stacks = !matches!(body, Body::Timeline | Body::Memory(_));
        if self.metric.samples_of_kind(&self.profile.totals()) > 0 || matches!(body, Body::Memory(_)) {
            if self.metric.is_of_heap() && self.metric != Metric::MappedBytes && shows_stacks {
                self.sparkline()?;
            }
            // The other notes come last, where a long list hides them.
            if let Some(note) = first_note {
                self.note(note)?;
            }
            writeln!(self.out)?;
            match body {
                Body::Leaks(leaks) => self.leaks(leaks)?,
                Body::Locks(locks) => self.locks(locks)?,
                Body::Timeline => self.timeline()?,
                Body::Lifetimes(sites) => self.lifetimes(sites)?,
                Body::Memory(processes) => self.memory(processes)?,
                Body::Calls(view, grouping, rows) => self.call_table(*view, *grouping, rows)?,
                Body::Regions(regions) => self.regions(regions)?,
            }
        }
        if left_out > 0 {
            writeln!(self.out, "{}", self.screen.paint(DIM, more_rows(left_out)))?;
        }
        writeln!(self.out)?;
        if shows_stacks {
            self.folded(folding::OPTION)?;
        }
        self.idle("--idle")?;
        self.summary()?;
        let thinness = self.profile.thinness_note(self.metric).filter(|_| !matches!(body, Body::Memory(_)));
        quality.advice(contents).iter().chain(&thinness).try_for_each(|advice| self.note(advice))
    }

    /// Writes what the whole recording measured, and how much of that is shown.
    pub fn overview(&mut self) -> io::Result<()> {
        let Profile { contents, quality, .. } = self.profile;
        let (all, shown) = (quality.totals, self.profile.totals());
        if contents.start.samples_time() || all.blocks == 0 {
            writeln!(self.out, "{}", self.screen.wrap(&time_overview(self.profile), 0))?;
        }
        if matches!(self.metric, Metric::Wall | Metric::OffCpu)
            && let Some(states) = states_overview(self.profile)
        {
            writeln!(self.out, "{}", self.screen.wrap(&states, 0))?;
        }
        if all.blocks > 0 {
            writeln!(self.out, "{}", self.screen.wrap(&self.heap_overview(), 0))?;
        }
        if self.metric == Metric::MappedBytes {
            let mapped = format!(
                "{} that the program mapped itself was still mapped at {}",
                size(all.mapped_bytes),
                self.live_moment()
            );
            writeln!(self.out, "{}", self.screen.wrap(&mapped, 0))?;
        }
        if let Some(others) = metrics::other_events(contents) {
            writeln!(self.out, "{}", self.screen.wrap(&format!("Also recorded, for --metric: {others}"), 0))?;
        }
        if self.metric != Metric::default_for(contents) {
            writeln!(self.out, "Shown: {}", self.metric.title())?;
        }
        if shown.stacks() + self.profile.idle.totals.stacks() != all.stacks() {
            let [part, whole] = [shown, all].map(|totals| self.metric.of(&totals));
            let amount = self.metric.show(part);
            writeln!(self.out, "The filters keep {amount}, which is {}", percent(part, whole))?;
        }
        Ok(())
    }

    /// Writes a line if a runtime's frames were folded. `how` is what unfolds them.
    pub fn folded(&mut self, how: &str) -> io::Result<()> {
        match folding::what_was_folded(self.profile, self.metric, how) {
            Some(what) => self.headed(DIM, "Folded", &what),
            None => Ok(()),
        }
    }

    /// Writes a line if idle threads were left out. `how` is what keeps them.
    pub fn idle(&mut self, how: &str) -> io::Result<()> {
        let LeftOut { threads, totals } = self.profile.idle;
        if threads == 0 {
            return Ok(());
        }
        let (threads, time) = (counted(threads, "thread"), duration(totals.wall_ns));
        self.headed(
            DIM,
            "Left out",
            &format!("{threads} that only waited for work ({time}); {how} keeps them"),
        )
    }

    /// Writes the lines on the recording's quality.
    pub fn summary(&mut self) -> io::Result<()> {
        let Profile { contents, quality, .. } = self.profile;
        if quality.totals.stacks() > 0 {
            for (heading, text) in quality.summary(contents) {
                self.headed(DIM, heading, &text)?;
            }
        }
        Ok(())
    }

    /// Writes the rows of a call tree as a table. A function that only calls itself takes one line, with a count.
    pub fn call_table(&mut self, view: View, grouping: Grouping<'_>, rows: &[TreeRow<'_>]) -> io::Result<()> {
        let is_of_samples = view == View::Flat && grouping.is_of_samples();
        let headings: &[&str] = match view {
            View::Flat if !is_of_samples => &["Self", "Total"],
            View::Tree => &["Total", "Self"],
            View::Flat | View::Callers => &["Total"],
        };
        let columns = match grouping {
            Grouping::Thread if is_of_samples => ["Thread", "Ids"],
            Grouping::Process if is_of_samples => ["Process", "Id"],
            Grouping::Program if is_of_samples => ["Program", ""],
            Grouping::Isolate if is_of_samples => ["Isolate", ""],
            Grouping::State if is_of_samples => ["State", ""],
            Grouping::Wait if is_of_samples => ["Spent in", ""],
            Grouping::Class if is_of_samples => ["Class", ""],
            Grouping::Size if is_of_samples => ["Size", ""],
            Grouping::Label(_) if is_of_samples => ["Label", ""],
            Grouping::Module => ["Module", "Path"],
            Grouping::Line => ["Function", "Line"],
            _ if view == View::Callers => ["Function, then its callers", "Module"],
            _ => ["Function", "Module"],
        };
        let only_recurses = |caller: &TreeRow<'_>, callee: &TreeRow<'_>| {
            (caller.depth + 1, caller.total, caller.label) == (callee.depth, callee.total, callee.label)
        };
        let mut branches = branches(rows);
        let mut lines = Vec::new();
        let mut first = 0;
        for run in rows.chunk_by(only_recurses) {
            let TreeRow { label, total, .. } = run[0];
            let own = run.iter().map(|row| row.own).sum();
            let values = headings.iter().map(|&heading| if heading == "Self" { own } else { total });
            lines.push(Line {
                figures: values.map(|value| (value, self.metric.show(value))).collect(),
                branches: std::mem::take(&mut branches[first]),
                name: match run.len() {
                    1 => label.name.clone(),
                    times => format!("{} ×{}", label.name, count(times as u64)),
                },
                place: place_of(label, grouping),
            });
            first += run.len();
        }
        self.table(headings, columns, &lines, self.metric.of(&self.profile.totals()))
    }

    fn regions(&mut self, regions: &[(u32, &Region<'_>)]) -> io::Result<()> {
        let lines = Vec::from_iter(regions.iter().map(|(_, region)| region_line(self.profile, region)));
        let whole = self.profile.totals().samples;
        self.table(&["Exclusive", "Inclusive"], ["Region", "Where and when"], &lines, whole)
    }
}

fn time_overview(profile: &Profile<'_>) -> String {
    let Profile { contents, quality, .. } = profile;
    let Totals { samples, cpu_ns, wall_ns, .. } = quality.totals;
    let length = duration(contents.duration_ns());
    if samples == 0 {
        return format!("No samples in {length}: {}.", quality.why_empty(contents));
    }
    let threads = (0..).zip(&contents.threads).filter(|&(number, _)| !contents.holds_tasks(number));
    let has_tasks = threads.clone().count() < contents.threads.len();
    let measured = if !contents.start.event.is_empty() {
        let metric = Metric::clock(contents);
        format!("{} {}", metric.show(cpu_ns), metric.name_in(contents))
    } else if contents.start.wall_clock {
        let whose = if has_tasks { "threads' and tasks'" } else { "threads'" };
        format!("{} of {whose} wall time ({} on a CPU)", duration(wall_ns), percent(cpu_ns, wall_ns))
    } else if contents.start.engine == "interrupter" {
        format!("{} of CPU time", duration(cpu_ns))
    } else {
        format!("{} of CPU time ({} in the kernel)", duration(cpu_ns), percent(quality.kernel_ns, cpu_ns))
    };
    let threads = BTreeSet::from_iter(threads.map(|(_, thread)| (thread.process, thread.tid)));
    let pids =
        BTreeSet::from_iter(threads.iter().map(|&(process, _)| contents.processes[process as usize].pid));
    format!(
        "{measured} over {length}: {} from {} in {}",
        counted(samples, "sample"),
        counted(threads.len() as u64, "thread"),
        counted(pids.len() as u64, "process"),
    )
}

/// Where the wall time that is shown went. States under one percent are left out.
fn states_overview(profile: &Profile<'_>) -> Option<String> {
    let mut by_state = BTreeMap::<_, u64>::new();
    for (row, totals) in &profile.rows {
        let sum = by_state.entry(row.wait).or_default();
        *sum = sum.saturating_add(totals.wall_ns);
    }
    let whole_ns = profile.totals().wall_ns;
    let mut states = Vec::from_iter(by_state.into_iter().filter(|&(_, ns)| ns > whole_ns / 100));
    states.sort_by_key(|&(_, ns)| Reverse(ns));
    let parts = Vec::from_iter(
        states.into_iter().map(|(state, ns)| format!("{} {}", percent(ns, whole_ns), state.name())),
    );
    (profile.contents.start.thread_states && !parts.is_empty())
        .then(|| format!("Spent in: {}", parts.join(", ")))
}

fn region_line(profile: &Profile<'_>, region: &Region<'_>) -> Line {
    let Profile { contents, functions, .. } = profile;
    let Region { process, kind, tier, addresses, times, function, ticks, .. } = region;
    let mut place = [kind.name(), tier].join(" ").trim_end().to_owned();
    if !addresses.is_empty() {
        place += &format!(" {:#x}-{:#x}", addresses.start, addresses.end);
    }
    place += &format!(" pid {}", contents.processes[*process as usize].pid);
    if times.start > contents.start.time_ns {
        place += &format!(" from {}", moment(contents, times.start));
    }
    if times.end != FOREVER {
        place += &format!(" until {}", moment(contents, times.end));
    }
    let figures = [ticks.exclusive, ticks.inclusive].map(|ticks| (ticks, count(ticks))).into();
    Line { figures, branches: String::new(), name: functions[*function as usize].name.clone(), place }
}

fn place_of(label: &Label, grouping: Grouping<'_>) -> String {
    match (label.pid, label.tid) {
        (Some(pid), Some(tid)) => format!("tid {tid}, pid {pid}"),
        (Some(pid), None) => format!("pid {pid}"),
        _ if grouping == Grouping::Module => label.file.clone(),
        _ => label.place(),
    }
}

/// The strokes that join each row to its parent. An only child stays under its parent, so deep stacks stay narrow.
fn branches(rows: &[TreeRow<'_>]) -> Vec<String> {
    // Going backwards, `seen[depth]` says that a later sibling at that depth has been passed.
    let (mut has_later_sibling, mut seen) = (vec![false; rows.len()], Vec::new());
    for (index, row) in rows.iter().enumerate().rev() {
        seen.resize(row.depth + 1, false);
        has_later_sibling[index] = std::mem::replace(&mut seen[row.depth], true);
    }
    let (mut margin, mut margin_ends) = (String::new(), Vec::new());
    let mut strokes = Vec::with_capacity(rows.len());
    for (index, row) in rows.iter().enumerate() {
        margin_ends.truncate(row.depth);
        margin.truncate(margin_ends.last().copied().unwrap_or(0));
        let is_first = index == 0 || rows[index - 1].depth < row.depth;
        let (joint, below) = match (row.depth, is_first, has_later_sibling[index]) {
            (0, ..) => ("", "  "),
            (_, true, false) => ("", ""),
            (_, _, true) => ("├─", "│ "),
            (_, false, false) => ("└─", "  "),
        };
        strokes.push(format!("{margin}{joint}"));
        margin.push_str(below);
        margin_ends.push(margin.len());
    }
    strokes
}
