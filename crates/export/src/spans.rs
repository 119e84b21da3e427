//! Lays samples out along each thread, for the formats that have an axis of time.
//!
//! A span is exactly as long as its sample's weight, so readers that add up lengths get the true totals. What is
//! not time is laid end to end, stack by stack.

use std::collections::BTreeMap;
use std::io::{self, Write};

use prost::encoding::{decode_varint, encode_varint};
use tickscope_analysis::metric::Metric;
use tickscope_analysis::model::{Event, Profile, Row};
use tickscope_analysis::totals::Totals;
use tickscope_analysis::tree::{Grouping, Stacks, Visit};
use tickscope_format::Limit;
use tickscope_wire::WaitState;

use crate::json::List;

/// The stretch that one stack takes on a thread's axis, in the metric's unit and from the recording's start.
#[derive(Clone, Copy, Default)]
pub(super) struct Span {
    pub node: u32,
    pub tags: u32,
    pub wait: WaitState,
    pub start: u64,
    pub end: u64,
}

/// One thread's spans at about eight bytes each, so that one pass over a long recording can gather every thread's.
#[derive(Clone, Default)]
struct PackedSpans {
    bytes: Vec<u8>,
    last_end: u64,
}

impl PackedSpans {
    fn push(&mut self, Span { node, tags, wait, start, end }: Span) {
        for number in [node.into(), tags.into(), wait as u64, start - self.last_end, end - start] {
            encode_varint(number, &mut self.bytes);
        }
        self.last_end = end;
    }

    fn unpack(self) -> Vec<Span> {
        let (mut spans, mut rest, mut end) = (Vec::new(), &self.bytes[..], 0);
        while !rest.is_empty() {
            let [node, tags, wait, gap, length] =
                std::array::from_fn(|_| decode_varint(&mut rest).unwrap_or(0));
            let start = end + gap;
            end = start + length;
            let wait = WaitState::from_number(wait as u8).unwrap_or_default();
            spans.push(Span { node: node as u32, tags: tags as u32, wait, start, end });
        }
        spans
    }
}

pub(super) struct Layout<'a> {
    pub profile: &'a Profile<'a>,
    pub stacks: &'a Stacks<'a>,
    pub metric: Metric,
    /// Suspended tasks overlap. End to end they would dwarf the threads on an axis that all share.
    pub has_tasks: bool,
}

impl Layout<'_> {
    /// For formats that know only time, a byte or a count takes a microsecond.
    pub fn nanoseconds(&self, position: u64) -> u64 {
        if self.metric.is_time() { position } else { position.saturating_mul(1000) }
    }

    /// Visits the spans with their threads. Each thread's are in order and never overlap.
    fn for_each_span(&self, mut visit: impl FnMut(u32, Span) -> io::Result<()>) -> io::Result<()> {
        let &Self { profile, stacks, metric, .. } = self;
        let mut ends = vec![0_u64; profile.contents.threads.len()];
        let mut place = |row: &Row, length: u64, sampled_at: u64| {
            let Some(node) = stacks.leaf(row) else { return Ok(()) };
            if length == 0 {
                return Ok(());
            }
            let end = &mut ends[row.thread as usize];
            let began = sampled_at.saturating_sub(length);
            // A gap of up to half a sample is the timer's jitter, and no pause.
            let start = if began > end.saturating_add(length / 2) { began } else { *end };
            *end = start.saturating_add(length);
            visit(row.thread, Span { node, tags: row.tags, wait: row.wait, start, end: *end })
        };
        if !metric.is_time() {
            let mut rows: Vec<_> = profile.rows.iter().collect();
            let ranks = stacks.paths.ranks();
            rows.sort_by_cached_key(|(row, _)| {
                (row.thread, stacks.leaf(row).map(|node| ranks[node as usize]))
            });
            for (row, totals) in rows {
                place(row, metric.of(totals), 0)?;
            }
            return Ok(());
        }
        profile.for_each_event(|event| {
            let Event::Sample(row, sample) = event else { return Ok(()) };
            let elapsed = sample.time_ns.saturating_sub(profile.contents.start.time_ns);
            place(row, metric.of(&Totals::of(sample, row.wait)), elapsed)
        })
    }

    /// The threads that have spans, heaviest first.
    fn threads(&self) -> Vec<u32> {
        let mut sums = BTreeMap::<u32, Totals>::new();
        for &(row, totals) in &self.profile.rows {
            *sums.entry(row.thread).or_default() += totals;
        }
        let mut threads = Vec::from_iter(sums.into_iter().filter(|(_, totals)| self.metric.of(totals) > 0));
        threads.retain(|&(thread, _)| self.has_tasks || !self.profile.contents.holds_tasks(thread));
        threads.sort_by_key(|(_, totals)| std::cmp::Reverse(self.metric.of(totals)));
        threads.into_iter().map(|(thread, _)| thread).collect()
    }

    /// Visits each thread with its spans, heaviest first.
    pub fn for_each_thread(&self, mut visit: impl FnMut(u32, &[Span]) -> io::Result<()>) -> io::Result<()> {
        let mut packed = vec![PackedSpans::default(); self.profile.contents.threads.len()];
        self.for_each_span(|thread, span| {
            packed[thread as usize].push(span);
            Ok(())
        })?;
        for thread in self.threads() {
            visit(thread, &std::mem::take(&mut packed[thread as usize]).unpack())?;
        }
        Ok(())
    }

    /// Writes an item for each frame that opens or closes over a thread's spans. There are many, so each is only
    /// two texts joined: one of its label's two in `heads`, and what `tail` gives for its position.
    pub fn write_edges(
        &self,
        spans: &[Span],
        heads: &[[String; 2]],
        tail: impl Fn(u64) -> String,
        list: &mut List<'_, impl Write>,
    ) -> io::Result<()> {
        let paths = &self.stacks.paths;
        let mut open = 0;
        let mut move_to = |node: u32, at: u64| {
            let mut ending = None;
            for (edge, step) in paths.steps(open, node) {
                let out = list.next_item()?;
                out.write_all(heads[paths.key(step) as usize][usize::from(edge == Visit::Leave)].as_bytes())?;
                out.write_all(ending.get_or_insert_with(|| tail(at)).as_bytes())?;
            }
            open = node;
            io::Result::Ok(())
        };
        for unbroken in spans.chunk_by(|first, second| first.end == second.start) {
            for span in unbroken {
                move_to(span.node, span.start)?;
            }
            move_to(0, unbroken[unbroken.len() - 1].end)?;
        }
        Ok(())
    }
}

/// Counts what [`Layout::write_edges`] would write, unless even the worst case is within the limit.
pub(super) fn allow_for_edges(
    profile: &Profile<'_>,
    metric: Metric,
    max_depth: Option<usize>,
) -> Result<(), Limit> {
    let mut allowance = profile.spelling_allowance();
    let worst_case = profile.spelled_out(|totals| metric.samples_of_kind(totals).saturating_mul(2));
    if allowance.covers(worst_case as usize) {
        return Ok(());
    }
    let stacks = &mut Stacks::new(profile, Grouping::Function, profile.rows_with(metric));
    // Stacks that are cut share fewer frames.
    if let Some(depth) = max_depth {
        stacks.limit_depth(depth);
    }
    let stacks = &*stacks;
    let mut last = vec![Span::default(); profile.contents.threads.len()];
    let counted = Layout { profile, stacks, metric, has_tasks: true }.for_each_span(|thread, span| {
        let before = std::mem::replace(&mut last[thread as usize], span);
        let from = if before.end == span.start { before.node } else { 0 };
        // Every frame that opens also closes.
        let edges =
            2 * stacks.paths.steps(from, span.node).iter().filter(|(edge, _)| *edge == Visit::Enter).count();
        allowance.spend(edges as u64).map_err(|_| io::ErrorKind::FileTooLarge.into())
    });
    // Any other error comes again in the export itself.
    if counted.is_err_and(|error| error.kind() == io::ErrorKind::FileTooLarge) {
        Err(Limit::FullStacks)
    } else {
        Ok(())
    }
}
