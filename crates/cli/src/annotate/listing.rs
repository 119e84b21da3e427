//! An annotation as text.

use std::cmp::Reverse;
use std::io::{self, Write};
use std::ops::Range;

use anstyle::{AnsiColor, Style};
use tickscope_analysis::annotate::{Flow, Instruction, Missing, SourceLine, Tally, Version};
use tickscope_analysis::code_table::FOREVER;
use tickscope_analysis::model::{CodeKind, Metric, Profile};
use tickscope_text::{count, counted, file_name, hex, inert, percent, share};

use super::sources::Sources;
use crate::report::table::{BOLD, DIM, heat};
use crate::terminal::{Screen, fit};

const SOURCE: Style = AnsiColor::Cyan.on_default();
/// A function, or a hot loop, of no more instructions than this is shown whole.
const SHORT: usize = 32;
const CONTEXT: usize = 3;
/// Without `--all`, the lightest parts of a version, and the lightest versions, are left out up to these shares.
const PARTS_LEFT_OUT: f64 = 0.02;
const VERSIONS_LEFT_OUT: f64 = 0.01;
const MAX_LOOP_COLUMNS: usize = 4;
const FIGURE_WIDTH: usize = 14;
const MAX_LINES: usize = 20;

pub(super) struct Listing<'a> {
    pub profile: &'a Profile<'a>,
    pub metric: Metric,
    pub screen: Screen,
    pub sources: Sources,
    pub shows_all: bool,
    pub shows_bytes: bool,
    pub out: &'a mut dyn Write,
}

fn amount_in(instructions: &[Instruction<'_>]) -> u64 {
    instructions.iter().fold(0, |sum, instruction| sum.saturating_add(instruction.counts.amount()))
}

/// The stretches round the sampled instructions, hottest first.
fn hot_parts(version: &Version<'_>) -> Vec<Range<usize>> {
    let (instructions, whole) = (&version.instructions[..], version.counts.amount());
    let is_worth_showing = |amount: u64| amount > 0 && share(amount, whole) >= 0.001;
    let sampled =
        (0..instructions.len()).filter(|&index| is_worth_showing(instructions[index].counts.amount()));
    let loops = version.loops.iter().map(|span| *span.start()..*span.end() + 1);
    let hot_loops = loops.filter(|span| {
        span.len() <= 2 * SHORT
            && instructions[span.clone()]
                .iter()
                .map(|instruction| share(instruction.counts.own.amount, whole))
                .sum::<f64>()
                >= 0.05
    });
    let mut wanted: Vec<_> = sampled
        .map(|index| index.saturating_sub(CONTEXT)..instructions.len().min(index + 2))
        .chain(hot_loops)
        .collect();
    wanted.sort_by_key(|span| span.start);
    wanted.dedup_by(|later, earlier| {
        let is_near = later.start <= earlier.end + CONTEXT;
        earlier.end = if is_near { earlier.end.max(later.end) } else { earlier.end };
        is_near
    });
    wanted.sort_by_key(|span| Reverse(amount_in(&instructions[span.clone()])));
    let mut left = amount_in(instructions);
    wanted.retain(|span| {
        let is_needed = share(left, whole) > PARTS_LEFT_OUT;
        left = left.saturating_sub(amount_in(&instructions[span.clone()]));
        is_needed
    });
    wanted
}

/// The lines that bracket loops beside an instruction, or with `is_above` on the row above it.
fn gutter(version: &Version<'_>, columns: &[usize], index: usize, is_above: bool) -> String {
    let mut marks = vec![' '; columns.iter().max().map_or(0, |last| (last + 1).min(MAX_LOOP_COLUMNS))];
    for (span, &column) in version.loops.iter().zip(columns).filter(|(span, _)| span.contains(&index)) {
        let mark = match (index == *span.start(), index == *span.end(), is_above) {
            (true, _, true) => continue,
            (true, true, _) => '↺',
            (true, ..) => '┌',
            (_, true, false) => '└',
            _ => '│',
        };
        marks.get_mut(column).into_iter().for_each(|place| *place = mark);
    }
    marks.into_iter().collect()
}

impl Listing<'_> {
    pub fn write(&mut self, function: u32, versions: &[Version<'_>]) -> io::Result<()> {
        let all = versions.iter().fold(0, |sum: u64, version| sum.saturating_add(version.counts.amount()));
        for (index, version) in versions.iter().enumerate() {
            write!(self.out, "{}", if index > 0 { "\n" } else { "" })?;
            self.heading(function, version, index, versions.len())?;
            match version.missing {
                _ if !self.shows_all
                    && index > 0
                    && share(version.counts.amount(), all) < VERSIONS_LEFT_OUT =>
                {
                    self.remark("It is too light to list; --all shows it.")
                }
                Some(Missing::Interpreted) => self.lines(version),
                _ => self.code(version),
            }?;
        }
        if !self.metric.is_of_heap() && versions.iter().any(|version| version.missing.is_none()) {
            writeln!(self.out)?;
            self.remark(
                "A tick lands on the instruction that was next to finish, so look just above a hot one too.",
            )?;
        }
        Ok(())
    }

    fn remark(&mut self, text: &str) -> io::Result<()> {
        writeln!(self.out, "{}", self.screen.paint(DIM, self.screen.wrap(text, 0)))
    }

    fn heading(
        &mut self,
        asked: u32,
        version: &Version<'_>,
        index: usize,
        versions: usize,
    ) -> io::Result<()> {
        let Profile { functions, contents, .. } = self.profile;
        let (function, whole) =
            (&functions[version.function as usize], self.metric.of(&self.profile.totals()));
        let mut title = inert(&functions[asked as usize].name).into_owned();
        title
            .extend((version.function != asked).then(|| format!(", inlined into {}", inert(&function.name))));
        let moment = |time: u64| format!("{:.3} s", time.saturating_sub(contents.start.time_ns) as f64 / 1e9);
        let is_compiled = version.missing != Some(Missing::Interpreted);
        let details = [
            Some(version.tier.to_owned()).filter(|tier| !tier.is_empty()),
            Some(
                if function.module.is_some() {
                    self.profile.module_name(function)
                } else {
                    file_name(function.file)
                }
                .to_owned(),
            )
            .filter(|place| !place.is_empty()),
            is_compiled.then(|| {
                format!(
                    "{} at {:#x}",
                    counted(version.addresses.end.wrapping_sub(version.addresses.start), "byte"),
                    version.addresses.start
                )
            }),
            version.pid.filter(|_| contents.processes.len() > 1).map(|pid| format!("pid {pid}")),
            (is_compiled && version.pid.is_some()).then(|| match version.times.end {
                FOREVER => format!("from {} to the end", moment(version.times.start)),
                end => format!(
                    "from {} until {}{}",
                    moment(version.times.start),
                    moment(end),
                    if version.kind == CodeKind::Collected { ", collected" } else { "" }
                ),
            }),
            (versions > 1).then(|| format!("version {} of {versions}", index + 1)),
        ];
        let details = inert(&Vec::from_iter(details.into_iter().flatten()).join(" · ")).into_owned();
        writeln!(self.out, "{}  {}", self.screen.paint(BOLD, title), self.screen.paint(DIM, details))?;
        let amount = |tally: Tally| {
            format!(
                "{} ({}, {})",
                percent(tally.amount, whole),
                self.metric.show(tally.amount),
                counted(tally.ticks, "tick")
            )
        };
        let called = Some(version.counts.called)
            .filter(|called| called.ticks > 0)
            .map(|called| format!(", and {} in its callees", amount(called)));
        writeln!(
            self.out,
            "{} of the profile is in its own code{}",
            amount(version.counts.own),
            called.unwrap_or_default()
        )
    }

    fn figure(&self, tally: Tally, whole: u64) -> String {
        let text = if tally.ticks == 0 {
            String::new()
        } else {
            format!("{} {:>6}", percent(tally.amount, whole), count(tally.ticks))
        };
        self.screen.paint(heat(share(tally.amount, whole)), format_args!("{text:>FIGURE_WIDTH$}"))
    }

    fn columns(&mut self, version: &Version<'_>) -> io::Result<()> {
        let called = if version.counts.called.ticks > 0 {
            format!("{:>FIGURE_WIDTH$}", "In callees")
        } else {
            String::new()
        };
        writeln!(self.out, "\n{}", self.screen.paint(BOLD, format_args!("{:>FIGURE_WIDTH$}{called}", "Self")))
    }

    fn figures(&self, version: &Version<'_>, own: Tally, called: Tally) -> String {
        let called = (version.counts.called.ticks > 0).then(|| self.figure(called, version.counts.amount()));
        self.figure(own, version.counts.amount()) + &called.unwrap_or_default()
    }

    /// As much as fits after `used` columns.
    fn source_line(&mut self, at: &SourceLine<'_>, is_inlined: bool, used: usize) -> String {
        let mut text = if is_inlined { format!("{} ", fit(at.function, 60)) } else { String::new() };
        text.extend((at.line > 0).then(|| format!("{}:{}", file_name(at.file), at.line)));
        text.extend(self.sources.line(at.file, at.line).map(|line| format!("  {line}")));
        self.screen
            .paint(SOURCE, fit(&inert(&text), self.screen.width.unwrap_or(160).saturating_sub(used).max(20)))
    }

    fn lines(&mut self, version: &Version<'_>) -> io::Result<()> {
        self.remark("It was interpreted, so it has no machine code of its own.")?;
        if version.lines.len() > 1 || version.lines.iter().any(|(_, counts)| counts.own.ticks > 0) {
            self.columns(version)?;
            for (at, counts) in version.lines.iter().take(if self.shows_all { usize::MAX } else { MAX_LINES })
            {
                let (figures, line) = (
                    self.figures(version, counts.own, counts.called),
                    self.source_line(at, false, 2 * FIGURE_WIDTH + 2),
                );
                writeln!(self.out, "{figures}  {line}")?;
            }
        }
        Ok(())
    }

    fn code(&mut self, version: &Version<'_>) -> io::Result<()> {
        match version.missing {
            Some(Missing::OtherArchitecture) => self.remark("Its architecture cannot be disassembled, so only the sampled addresses are listed.")?,
            Some(_) => self.remark("The recording does not have its bytes, so only the sampled addresses are listed. A jitdump has bytes, and a perf map does not.")?,
            None => {}
        }
        self.columns(version)?;
        let (instructions, mut open_ends) = (&version.instructions, Vec::new());
        let place = |span: &std::ops::RangeInclusive<usize>| {
            let column = open_ends.iter().position(|end| end < span.start()).unwrap_or(open_ends.len());
            open_ends.resize(open_ends.len().max(column + 1), 0);
            open_ends[column] = *span.end();
            column
        };
        let columns: Vec<usize> = version.loops.iter().map(place).collect();
        if self.shows_all || instructions.len() <= SHORT {
            return self.part(version, &columns, 0..instructions.len());
        }
        let parts = hot_parts(version);
        for (index, part) in parts.iter().enumerate() {
            if index > 0 {
                writeln!(self.out, "{}", self.screen.paint(DIM, format_args!("{:>FIGURE_WIDTH$}", "⋯")))?;
            }
            self.part(version, &columns, part.clone())?;
        }
        let (shown, amount) = parts.iter().fold((0, 0_u64), |(shown, amount), part| {
            (shown + part.len(), amount.saturating_add(amount_in(&instructions[part.clone()])))
        });
        let rest = percent(amount_in(instructions).saturating_sub(amount), amount_in(instructions));
        let left_out = instructions.len() - shown;
        if left_out == 0 {
            Ok(())
        } else {
            self.remark(&format!(
                "The hottest parts come first. --all also shows {}, with {rest}.",
                counted(left_out as u64, "other instruction")
            ))
        }
    }

    fn part(&mut self, version: &Version<'_>, columns: &[usize], part: Range<usize>) -> io::Result<()> {
        let (start, blank) =
            (version.addresses.start, self.figures(version, Tally::default(), Tally::default()));
        let offset_width = format!("{:#x}", version.addresses.end.wrapping_sub(start)).len() + 1;
        let known = version.instructions[..=part.start]
            .iter()
            .rev()
            .map(|instruction| &instruction.source[..])
            .find(|source| !source.is_empty());
        let mut shown: &[SourceLine<'_>] = &[];
        for (index, instruction) in version.instructions.iter().enumerate().take(part.end).skip(part.start) {
            let source =
                if index == part.start { known.unwrap_or_default() } else { &instruction.source[..] };
            let same = source.iter().zip(shown).take_while(|(new, old)| new == old).count();
            let first_new =
                if same == source.len() && same < shown.len() { same.saturating_sub(1) } else { same };
            let above = gutter(version, columns, index, true);
            for (depth, at) in source.iter().enumerate().skip(first_new) {
                let indent = 2 * depth.min(8);
                let line = self.source_line(
                    at,
                    depth > 0,
                    2 * FIGURE_WIDTH + offset_width + MAX_LOOP_COLUMNS + 6 + indent,
                );
                writeln!(
                    self.out,
                    "{blank}  {:offset_width$} {} {:indent$}{}{line}",
                    "",
                    self.screen.paint(DIM, &above),
                    "",
                    if depth > 0 { "↳ " } else { "" }
                )?;
            }
            shown = if source.is_empty() { shown } else { source };
            let offset = |address: u64| format!("+{:#x}", address.wrapping_sub(start));
            let (mnemonic, operands) = instruction.text.split_once(' ').unwrap_or((&instruction.text, ""));
            let operands = match (instruction.flow, &instruction.target) {
                (Flow::Branch(target) | Flow::Jump(target), _) if version.addresses.contains(&target) => {
                    offset(target)
                }
                (_, Some(name)) if operands.starts_with("0x") && !operands.contains('(') => {
                    inert(name).into_owned()
                }
                (_, Some(name)) => format!("{operands}  → {}", inert(name)),
                _ => operands.to_owned(),
            };
            let bytes = if self.shows_bytes {
                self.screen.paint(DIM, format_args!("{:20} ", hex(&instruction.bytes)))
            } else {
                String::new()
            };
            let style = if instruction.counts.amount() == 0 {
                Style::new()
            } else {
                heat(share(instruction.counts.amount(), version.counts.amount()).max(0.005))
            };
            writeln!(
                self.out,
                "{}  {} {}   {bytes}{}",
                self.figures(version, instruction.counts.own, instruction.counts.called),
                self.screen.paint(DIM, format_args!("{:>offset_width$}", offset(instruction.address))),
                self.screen.paint(DIM, gutter(version, columns, index, false)),
                self.screen.paint(style, format!("{mnemonic:7} {operands}").trim_end()),
            )?;
        }
        Ok(())
    }
}
