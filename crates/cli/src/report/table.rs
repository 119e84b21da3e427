//! A report as text.

use std::collections::BTreeSet;
use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use tickscope_analysis::code_table::FOREVER;
use tickscope_analysis::model::{Metric, Profile, Region};
use tickscope_analysis::tree::{Grouping, Label, TreeRow};
use tickscope_text::{count, counted, duration, inert, percent, share};
use unicode_width::UnicodeWidthStr;

use super::{Body, View};
use crate::terminal::{Screen, fit};

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
const NOTE: Style = AnsiColor::Yellow.on_default();
pub const HEADING_WIDTH: usize = 9;
/// Beyond this, a few long names would push every row's last column out of sight.
const ALIGNED_NAME_WIDTH: usize = 64;
const LEAST_NAME_WIDTH: usize = 30;

pub struct Printer<'a> {
    pub profile: &'a Profile<'a>,
    pub metric: Metric,
    pub screen: Screen,
    pub out: &'a mut dyn Write,
}

struct Line {
    /// Each as a share and as an amount.
    figures: Vec<(u64, String)>,
    branches: String,
    name: String,
    place: String,
}

impl Printer<'_> {
    pub(super) fn report(&mut self, body: &Body<'_>, left_out: usize) -> io::Result<()> {
        let command = inert(&self.profile.contents.start.command.join(" ")).into_owned();
        writeln!(self.out, "{}", self.screen.paint(BOLD, fit(&command, self.screen.width.unwrap_or(200))))?;
        self.overview()?;
        let has_rows = self.metric.samples_of_kind(&self.profile.totals()) > 0;
        if has_rows && self.metric.is_of_heap() && !matches!(body, Body::Timeline) {
            self.sparkline()?;
        }
        if has_rows {
            writeln!(self.out)?;
            match body {
                Body::Leaks(leaks) => self.leaks(leaks)?,
                Body::Timeline => self.timeline()?,
                Body::Entries(view, grouping, entries) => self.entries(*view, *grouping, entries)?,
                Body::Regions(regions) => self.regions(regions)?,
            }
        }
        if left_out > 0 {
            let more = format!("… and {}; `-n 0` shows all", counted(left_out as u64, "more row"));
            writeln!(self.out, "{}", self.screen.paint(DIM, more))?;
        }
        writeln!(self.out)?;
        self.summary()?;
        self.profile.quality.advice(self.profile.contents).iter().try_for_each(|advice| self.note(advice))
    }

    pub fn overview(&mut self) -> io::Result<()> {
        let Profile { contents, quality, .. } = self.profile;
        let (all, shown) = (quality.totals, self.profile.totals());
        let mut processes: Vec<u32> =
            contents.threads.iter().map(|thread| contents.processes[thread.process as usize].pid).collect();
        processes.sort_unstable();
        processes.dedup();
        let threads: BTreeSet<_> =
            contents.threads.iter().map(|thread| (thread.process, thread.tid)).collect();
        let measured = match contents.start.wall_clock {
            _ if !contents.start.event.is_empty() => {
                format!("{} {}", count(all.cpu_ns), inert(&contents.start.event))
            }
            true => format!(
                "{} of threads' wall time ({} on a CPU)",
                duration(all.wall_ns),
                percent(all.cpu_ns, all.wall_ns)
            ),
            false if contents.start.engine == "interrupter" => {
                format!("{} of CPU time", duration(all.cpu_ns))
            }
            false => format!(
                "{} of CPU time ({} in the kernel)",
                duration(all.cpu_ns),
                percent(quality.kernel_ns, all.cpu_ns)
            ),
        };
        let mut text = format!(
            "{measured} over {}: {} from {} in {}",
            duration(contents.duration_ns()),
            counted(all.samples, "sample"),
            counted(threads.len() as u64, "thread"),
            counted(processes.len() as u64, "process"),
        );
        if all.samples == 0 {
            text = format!(
                "No samples in {}: {}.",
                duration(contents.duration_ns()),
                quality.why_empty(contents)
            );
        }
        let texts = [
            (contents.start.samples_time() || all.blocks == 0).then_some(text),
            (all.blocks > 0).then(|| self.heap_overview()),
        ];
        texts.iter().flatten().try_for_each(|text| writeln!(self.out, "{}", self.screen.wrap(text, 0)))?;
        if self.metric != Metric::natural(contents) {
            writeln!(self.out, "Shown: {}", self.metric.title())?;
        }
        if shown.stacks() != all.stacks() {
            let [part, whole] = [shown, all].map(|totals| self.metric.of(&totals));
            writeln!(
                self.out,
                "The filters keep {}, which is {}",
                self.metric.show(part),
                percent(part, whole)
            )?;
        }
        Ok(())
    }

    pub fn summary(&mut self) -> io::Result<()> {
        let Profile { contents, quality, .. } = self.profile;
        let lines = if quality.totals.stacks() > 0 { quality.summary(contents) } else { Vec::new() };
        lines.iter().try_for_each(|(heading, text)| self.headed(DIM, heading, text))
    }

    pub fn note(&mut self, text: &str) -> io::Result<()> {
        self.headed(NOTE, "Note", text)
    }

    pub fn pointer(&mut self, heading: &str, text: &str) -> io::Result<()> {
        writeln!(
            self.out,
            "{}{}",
            self.screen.paint(DIM, format_args!("{heading:HEADING_WIDTH$}")),
            inert(text)
        )
    }

    pub fn headed(&mut self, style: Style, heading: &str, text: &str) -> io::Result<()> {
        let heading = self.screen.paint(style, format_args!("{heading:HEADING_WIDTH$}"));
        writeln!(self.out, "{heading}{}", self.screen.wrap(text, HEADING_WIDTH))
    }

    pub fn entries(&mut self, view: View, grouping: Grouping<'_>, entries: &[TreeRow<'_>]) -> io::Result<()> {
        let is_of_samples = view == View::Flat && grouping.is_of_samples();
        let headings: &[&str] = match view {
            View::Flat if !is_of_samples => &["Self", "Total"],
            View::Tree => &["Total", "Self"],
            View::Flat | View::Callers => &["Total"],
        };
        let columns = match grouping {
            Grouping::Thread if is_of_samples => ["Thread", "Ids"],
            Grouping::Process if is_of_samples => ["Process", "Id"],
            Grouping::Isolate if is_of_samples => ["Isolate", ""],
            Grouping::State if is_of_samples => ["State", ""],
            Grouping::Class if is_of_samples => ["Class", ""],
            Grouping::Size if is_of_samples => ["Size", ""],
            Grouping::Label(_) if is_of_samples => ["Label", ""],
            Grouping::Module => ["Module", "Path"],
            Grouping::Line => ["Function", "Line"],
            _ if view == View::Callers => ["Function, then its callers", "Module"],
            _ => ["Function", "Module"],
        };
        let (mut lines, mut branches) = (Vec::new(), branches(entries).into_iter());
        let only_recurses = |caller: &TreeRow<'_>, callee: &TreeRow<'_>| {
            (caller.depth + 1, caller.total, caller.label) == (callee.depth, callee.total, callee.label)
        };
        for run in entries.chunk_by(only_recurses) {
            let (own, label) = (run.iter().map(|entry| entry.own).sum(), run[0].label);
            let values = headings.iter().map(|&heading| if heading == "Self" { own } else { run[0].total });
            let figures = values.map(|value| (value, self.metric.show(value))).collect();
            let name = if run.len() == 1 {
                label.name.clone()
            } else {
                format!("{} ×{}", label.name, count(run.len() as u64))
            };
            let branches = branches.by_ref().take(run.len()).reduce(|first, _| first).unwrap_or_default();
            lines.push(Line { figures, branches, name, place: place_of(label, grouping) });
        }
        self.table(headings, columns, &lines, self.metric.of(&self.profile.totals()))
    }

    fn regions(&mut self, regions: &[(u32, &Region<'_>)]) -> io::Result<()> {
        let Profile { contents, functions, .. } = self.profile;
        let moment = |time: u64| format!("{:.3} s", time.saturating_sub(contents.start.time_ns) as f64 / 1e9);
        let lines = regions.iter().map(
            |(_, Region { process, kind, tier, addresses, times, function, ticks, .. })| {
                let pid = contents.processes[*process as usize].pid;
                let mut place = [kind.name(), tier].join(" ").trim_end().to_owned();
                place.extend(
                    (!addresses.is_empty()).then(|| format!(" {:#x}-{:#x}", addresses.start, addresses.end)),
                );
                place += &format!(" pid {pid}");
                place.extend(
                    (times.start > contents.start.time_ns).then(|| format!(" from {}", moment(times.start))),
                );
                place.extend((times.end != FOREVER).then(|| format!(" until {}", moment(times.end))));
                let figures = [ticks.exclusive, ticks.inclusive].map(|ticks| (ticks, count(ticks))).into();
                Line {
                    figures,
                    branches: String::new(),
                    name: functions[*function as usize].name.clone(),
                    place,
                }
            },
        );
        let lines: Vec<Line> = lines.collect();
        self.table(
            &["Exclusive", "Inclusive"],
            ["Region", "Where and when"],
            &lines,
            self.profile.totals().samples,
        )
    }

    fn table(
        &mut self,
        headings: &[&str],
        [name_heading, place_heading]: [&str; 2],
        lines: &[Line],
        whole: u64,
    ) -> io::Result<()> {
        let widest = |width: &dyn Fn(&Line) -> usize| lines.iter().map(width).max().unwrap_or(0);
        let amount_width =
            widest(&|line| line.figures.iter().map(|(_, amount)| amount.width()).max().unwrap_or(0));
        let figure_width = headings.iter().map(|heading| heading.len()).fold(7 + amount_width, usize::max);
        let mut name_width =
            widest(&|line| line.branches.width() + inert(&line.name).width()).max(name_heading.len());
        let mut place_width = widest(&|line| inert(&line.place).width()).max(place_heading.len());
        match self.screen.width.map(|width| width.saturating_sub(headings.len() * (figure_width + 2))) {
            Some(room) if room < name_width.min(LEAST_NAME_WIDTH) + 10 => {
                (name_width, place_width) = (room.max(8), 0)
            }
            Some(room) => {
                let fair_share = if place_heading == "Module" { room / 3 } else { room * 3 / 5 };
                place_width = place_width.min((room - 2).saturating_sub(name_width).max(fair_share));
                name_width = name_width.min(room - 2 - place_width);
            }
            None => name_width = name_width.min(ALIGNED_NAME_WIDTH),
        }
        let cut = |text: &str, width: usize| {
            if self.screen.width.is_some() { fit(&inert(text), width) } else { inert(text).into_owned() }
        };
        let tail = |used: usize, place: &str| match place.is_empty() || place_width == 0 {
            true => String::new(),
            false => " ".repeat(name_width.saturating_sub(used) + 2) + &cut(place, place_width),
        };

        let figures: String = headings.iter().map(|heading| format!("{heading:>figure_width$}  ")).collect();
        let name_heading = cut(name_heading, name_width);
        let heading = format!("{figures}{name_heading}{}", tail(name_heading.width(), place_heading));
        writeln!(self.out, "{}", self.screen.paint(BOLD, heading))?;
        for line in lines {
            for (value, amount) in &line.figures {
                let text = if *value == 0 {
                    "·".into()
                } else {
                    format!("{} {amount:>amount_width$}", percent(*value, whole))
                };
                write!(
                    self.out,
                    "{}  ",
                    self.screen.paint(heat(share(*value, whole)), format_args!("{text:>figure_width$}"))
                )?;
            }
            let branches =
                cut(&line.branches, name_width.saturating_sub(LEAST_NAME_WIDTH).max(name_width / 2));
            let name = cut(&line.name, name_width.saturating_sub(branches.width()));
            let place = tail(branches.width() + name.width(), &line.place);
            writeln!(
                self.out,
                "{}{name}{}",
                self.screen.paint(DIM, branches),
                self.screen.paint(DIM, place)
            )?;
        }
        Ok(())
    }
}

pub fn heat(share: f64) -> Style {
    match share {
        0.2.. => AnsiColor::Red.on_default(),
        0.05.. => AnsiColor::Yellow.on_default(),
        0.005.. => Style::new(),
        _ => DIM,
    }
}

fn place_of(label: &Label, grouping: Grouping<'_>) -> String {
    match (label.pid, label.tid) {
        (Some(pid), Some(tid)) => format!("tid {tid}, pid {pid}"),
        (Some(pid), None) => format!("pid {pid}"),
        _ if grouping == Grouping::Module => label.file.clone(),
        _ => label.place(),
    }
}

/// The lines that join each entry to its parent. An only child stays under its parent, so deep stacks stay narrow.
fn branches(entries: &[TreeRow<'_>]) -> Vec<String> {
    // Going backwards, `seen[depth]` says that a later sibling at that depth has been passed.
    let (mut has_later_sibling, mut seen) = (vec![false; entries.len()], Vec::new());
    for (index, entry) in entries.iter().enumerate().rev() {
        seen.resize(entry.depth + 1, false);
        has_later_sibling[index] = std::mem::replace(&mut seen[entry.depth], true);
    }
    let (mut margin, mut margin_ends) = (String::new(), Vec::new());
    let draw = |(index, entry): (usize, &TreeRow<'_>)| {
        margin_ends.truncate(entry.depth);
        margin.truncate(margin_ends.last().copied().unwrap_or(0));
        let is_first = index == 0 || entries[index - 1].depth < entry.depth;
        let (joint, below) = match (entry.depth, is_first, has_later_sibling[index]) {
            (0, ..) => ("", "  "),
            (_, true, false) => ("", ""),
            (_, _, true) => ("├─", "│ "),
            (_, false, false) => ("└─", "  "),
        };
        let line = format!("{margin}{joint}");
        margin.push_str(below);
        margin_ends.push(margin.len());
        line
    };
    entries.iter().enumerate().map(draw).collect()
}
