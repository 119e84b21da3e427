//! A [`Listing`] writes an annotation as text: for each version a heading, and then its instructions between their
//! source lines.

use std::io::{self, Write};
use std::ops::Range;

use anstyle::{AnsiColor, Style};
use tickscope_analysis::annotate::{Counts, Flow, Instruction, Missing, SourceLine, Tally, Version};
use tickscope_analysis::code_table::FOREVER;
use tickscope_analysis::metric::Metric;
use tickscope_analysis::model::{CodeKind, Profile};
use tickscope_text::{count, counted, file_name, hex, inert, percent, say, share};

use super::gutter::{Gutter, MAX_LOOP_COLUMNS};
use super::hot_parts::{amount_in, hot_parts};
use super::source_lines::{self, ListedLine};
use super::sources::Sources;
use crate::folding;
use crate::terminal::{BOLD, DIM, Screen, fit, heat, moment};

const SOURCE: Style = AnsiColor::Cyan.on_default();
/// A function of no more instructions than this is shown whole.
const SHORT: usize = 32;
/// Without `--all`, a version below this share gets only its heading.
const VERSIONS_LEFT_OUT: f64 = 0.01;
const FIGURE_WIDTH: usize = 14;

pub(super) struct Listing<'a> {
    pub profile: &'a Profile<'a>,
    pub metric: Metric,
    pub screen: Screen,
    pub sources: Sources<'a>,
    pub shows_all: bool,
    pub shows_bytes: bool,
    pub out: &'a mut dyn Write,
}

impl Listing<'_> {
    pub fn write(&mut self, function: u32, versions: &[Version<'_>]) -> io::Result<()> {
        let all = versions.iter().fold(0, |sum: u64, version| sum.saturating_add(version.counts.amount()));
        for (index, version) in versions.iter().enumerate() {
            if index > 0 {
                writeln!(self.out)?;
            }
            self.heading(function, version, index, versions.len())?;
            if !self.shows_all && index > 0 && share(version.counts.amount(), all) < VERSIONS_LEFT_OUT {
                self.remark("It is too light to list; --all shows it.")?;
            } else if version.missing == Some(Missing::Interpreted) {
                self.lines(version)?;
            } else {
                self.code(version)?;
            }
        }
        if !self.metric.is_of_heap() && versions.iter().any(|version| version.missing.is_none()) {
            writeln!(self.out)?;
            self.remark(
                "A tick lands on the instruction that was next to finish, so look just above a hot one too.",
            )?;
        }
        if let Some(what) = folding::what_was_folded(self.profile, self.metric, folding::OPTION) {
            writeln!(self.out)?;
            self.remark(&format!("Folded {what}."))?;
        }
        for file in self.sources.newer_files() {
            say(format!("{file} is newer than the recording, so its lines may have moved; record again"));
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
        let name_of = |function: u32| inert(&self.profile.functions[function as usize].name);
        let mut title = name_of(asked).into_owned();
        if version.function != asked {
            title += &format!(", inlined into {}", name_of(version.function));
        }
        let mut details = details(self.profile, version);
        if versions > 1 {
            details.push(format!("version {} of {versions}", index + 1));
        }
        let details = self.screen.paint(DIM, inert(&details.join(" · ")));
        writeln!(self.out, "{}  {details}", self.screen.paint(BOLD, title))?;

        let whole = self.metric.of(&self.profile.totals());
        let describe = |Tally { ticks, amount }| {
            format!("{} ({}, {})", percent(amount, whole), self.metric.show(amount), counted(ticks, "tick"))
        };
        write!(self.out, "{} of the profile is in its own code", describe(version.counts.own))?;
        if version.counts.called.ticks > 0 {
            write!(self.out, ", and {} in its callees", describe(version.counts.called))?;
        }
        writeln!(self.out)
    }

    fn figure(&self, tally: Tally, whole: u64) -> String {
        let text = if tally.ticks == 0 {
            String::new()
        } else {
            format!("{} {:>6}", percent(tally.amount, whole), count(tally.ticks))
        };
        self.screen.paint(heat(share(tally.amount, whole)), format_args!("{text:>FIGURE_WIDTH$}"))
    }

    fn column_headings(&mut self, version: &Version<'_>) -> io::Result<()> {
        let called = if version.counts.called.ticks > 0 {
            format!("{:>FIGURE_WIDTH$}", "In callees")
        } else {
            String::new()
        };
        writeln!(self.out, "\n{}", self.screen.paint(BOLD, format_args!("{:>FIGURE_WIDTH$}{called}", "Self")))
    }

    fn figures(&self, version: &Version<'_>, counts: Counts) -> String {
        let mut text = self.figure(counts.own, version.counts.amount());
        if version.counts.called.ticks > 0 {
            text += &self.figure(counts.called, version.counts.amount());
        }
        text
    }

    /// As much of a source line as fits after `used` columns.
    fn source_line(&mut self, at: &SourceLine<'_>, is_inlined: bool, used: usize) -> String {
        let mut text = if is_inlined { format!("{} ", fit(at.function, 60)) } else { String::new() };
        if at.line > 0 {
            text += &format!("{}:{}", file_name(at.file), at.line);
        }
        if let Some(line) = self.sources.line(at.file, at.line) {
            text += &format!("  {}", line.trim_start());
        }
        self.screen
            .paint(SOURCE, fit(&inert(&text), self.screen.width.unwrap_or(160).saturating_sub(used).max(20)))
    }

    fn lines(&mut self, version: &Version<'_>) -> io::Result<()> {
        if version.lines.is_empty() {
            return self.remark("It was interpreted, and its runtime gives no lines for it.");
        }
        // V8 runs each interpreted function through a stub, whose address says nothing of the line.
        if !version.addresses.is_empty() && version.lines.len() == 1 {
            self.remark("It was interpreted, and its runtime gives only its first line.")?;
        }
        self.column_headings(version)?;
        let lines = source_lines::listed(version, &mut self.sources, self.shows_all);
        let place = |at: &SourceLine<'_>| format!("{}:{}", file_name(at.file), at.line);
        let place_width = lines.iter().map(|line| place(&line.at).chars().count()).max().unwrap_or(0);
        let room = self.screen.width.unwrap_or(160).saturating_sub(2 * FIGURE_WIDTH + 2).max(20);
        let has_text = lines.iter().any(|line| !line.text.is_empty());
        for (index, ListedLine { at, counts, text }) in lines.iter().enumerate() {
            if has_text && index > 0 && at.line.abs_diff(lines[index - 1].at.line) > 1 {
                self.gap()?;
            }
            let line = fit(&inert(format!("{:place_width$}  {text}", place(at)).trim_end()), room);
            let style = if counts.amount() > 0 { SOURCE } else { DIM };
            writeln!(self.out, "{}  {}", self.figures(version, *counts), self.screen.paint(style, line))?;
        }
        let shown = lines.iter().filter(|line| line.counts != Counts::default()).count();
        if shown < version.lines.len() {
            let others = counted((version.lines.len() - shown) as u64, "lighter line");
            self.remark(&format!("--all also shows {others}."))?;
        }
        Ok(())
    }

    fn gap(&mut self) -> io::Result<()> {
        writeln!(self.out, "{}", self.screen.paint(DIM, format_args!("{:>FIGURE_WIDTH$}", "⋯")))
    }

    fn code(&mut self, version: &Version<'_>) -> io::Result<()> {
        match version.missing {
            Some(Missing::OtherArchitecture) => self.remark("Its architecture cannot be disassembled, so only the sampled addresses are listed.")?,
            Some(_) => self.remark("The recording does not have its bytes, so only the sampled addresses are listed. A jitdump has bytes, and a perf map does not.")?,
            None => {}
        }
        self.column_headings(version)?;
        let instructions = &version.instructions;
        let gutter = Gutter::new(&version.loops);
        if self.shows_all || instructions.len() <= SHORT {
            return self.part(version, &gutter, 0..instructions.len());
        }
        let whole = amount_in(instructions);
        let (mut left_out, mut amount_left_out) = (instructions.len(), whole);
        for (index, part) in hot_parts(version).into_iter().enumerate() {
            if index > 0 {
                self.gap()?;
            }
            left_out -= part.len();
            amount_left_out = amount_left_out.saturating_sub(amount_in(&instructions[part.clone()]));
            self.part(version, &gutter, part)?;
        }
        if left_out > 0 {
            let others = counted(left_out as u64, "other instruction");
            let rest = percent(amount_left_out, whole);
            self.remark(&format!("The hottest parts come first. --all also shows {others}, with {rest}."))?;
        }
        Ok(())
    }

    /// Writes a range of instructions. Above each come those of its source lines that differ from the last ones shown.
    fn part(&mut self, version: &Version<'_>, gutter: &Gutter, part: Range<usize>) -> io::Result<()> {
        let blank = self.figures(version, Counts::default());
        let offset_width = offset(version, version.addresses.end).len();
        let earlier = version.instructions[..=part.start].iter().rev();
        let first_source =
            earlier.map(|instruction| &instruction.source[..]).find(|source| !source.is_empty());
        let mut shown: &[SourceLine<'_>] = &[];
        for index in part.clone() {
            let instruction = &version.instructions[index];
            let source =
                if index == part.start { first_source.unwrap_or_default() } else { &instruction.source[..] };
            let same = source.iter().zip(shown).take_while(|(new, old)| new == old).count();
            // On a return from inlined code, the line that it returns to is repeated.
            let first_new =
                if same == source.len() && same < shown.len() { same.saturating_sub(1) } else { same };
            let marks = self.screen.paint(DIM, gutter.marks(index, true));
            for (depth, at) in source.iter().enumerate().skip(first_new) {
                let indent = 2 * depth.min(8);
                let used = 2 * FIGURE_WIDTH + offset_width + MAX_LOOP_COLUMNS + 6 + indent;
                let line = self.source_line(at, depth > 0, used);
                let arrow = if depth > 0 { "↳ " } else { "" };
                writeln!(self.out, "{blank}  {:offset_width$} {marks} {:indent$}{arrow}{line}", "", "")?;
            }
            if !source.is_empty() {
                shown = source;
            }
            writeln!(
                self.out,
                "{}  {} {}   {}",
                self.figures(version, instruction.counts),
                self.screen
                    .paint(DIM, format_args!("{:>offset_width$}", offset(version, instruction.address))),
                self.screen.paint(DIM, gutter.marks(index, false)),
                self.instruction(version, instruction),
            )?;
        }
        Ok(())
    }

    /// An instruction's text, with an offset or a name for the address that it goes to.
    fn instruction(&self, version: &Version<'_>, instruction: &Instruction<'_>) -> String {
        let (mnemonic, operands) = instruction.text.split_once(' ').unwrap_or((&instruction.text, ""));
        let operands = match (instruction.flow, &instruction.target) {
            (Flow::Branch(target) | Flow::Jump(target), _) if version.addresses.contains(&target) => {
                offset(version, target)
            }
            (_, Some(name)) if operands.starts_with("0x") && !operands.contains('(') => {
                inert(name).into_owned()
            }
            (_, Some(name)) => format!("{operands}  → {}", inert(name)),
            _ => operands.to_owned(),
        };
        let style = match instruction.counts.amount() {
            0 => Style::new(),
            amount => heat(share(amount, version.counts.amount()).max(0.005)),
        };
        let text = self.screen.paint(style, format!("{mnemonic:7} {operands}").trim_end());
        if self.shows_bytes {
            self.screen.paint(DIM, format_args!("{:20} ", hex(&instruction.bytes))) + &text
        } else {
            text
        }
    }
}

fn offset(version: &Version<'_>, address: u64) -> String {
    format!("+{:#x}", address.wrapping_sub(version.addresses.start))
}

/// What tells a version from the others: its tier, its place, and when it existed.
fn details(profile: &Profile<'_>, version: &Version<'_>) -> Vec<String> {
    let Version { tier, addresses, times, .. } = version;
    let function = &profile.functions[version.function as usize];
    let place =
        if function.module.is_some() { profile.module_name(function) } else { file_name(function.file) };
    let mut details = vec![tier.to_string(), place.to_owned()];
    details.retain(|detail| !detail.is_empty());
    let is_compiled = version.missing != Some(Missing::Interpreted);
    if is_compiled {
        let length = counted(addresses.end.wrapping_sub(addresses.start), "byte");
        details.push(format!("{length} at {:#x}", addresses.start));
    }
    let Some(pid) = version.pid else { return details };
    if profile.contents.processes.len() > 1 {
        details.push(format!("pid {pid}"));
    }
    if is_compiled {
        let from = moment(profile.contents, times.start);
        let collected = if version.kind == CodeKind::Collected { ", collected" } else { "" };
        details.push(match times.end {
            FOREVER => format!("from {from} to the end"),
            end => format!("from {from} until {}{collected}", moment(profile.contents, end)),
        });
    }
    details
}
