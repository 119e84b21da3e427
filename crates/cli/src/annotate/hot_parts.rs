//! This file chooses the parts of a long function that are worth listing.

use std::cmp::Reverse;
use std::ops::Range;

use tickscope_analysis::annotate::{Instruction, Version};
use tickscope_text::share;

/// An instruction with this share of its version is listed, after so many for context.
const HOT_INSTRUCTION: f64 = 0.001;
const CONTEXT: usize = 3;
/// A loop with this share, and no more than so many instructions, is listed whole.
const HOT_LOOP: f64 = 0.05;
const SHORT_LOOP: usize = 64;
/// The lightest parts are left out, up to this share.
const LEFT_OUT: f64 = 0.02;

pub(super) fn amount_in(instructions: &[Instruction<'_>]) -> u64 {
    instructions.iter().fold(0, |sum, instruction| sum.saturating_add(instruction.counts.amount()))
}

/// The ranges of instructions to list, hottest first.
pub(super) fn hot_parts(version: &Version<'_>) -> Vec<Range<usize>> {
    let instructions = &version.instructions[..];
    let whole = version.counts.amount();
    let mut wanted = Vec::new();
    for (index, instruction) in instructions.iter().enumerate() {
        let amount = instruction.counts.amount();
        if amount > 0 && share(amount, whole) >= HOT_INSTRUCTION {
            wanted.push(index.saturating_sub(CONTEXT)..instructions.len().min(index + 2));
        }
    }
    for span in version.loops.iter().map(|span| *span.start()..*span.end() + 1) {
        let shares =
            instructions[span.clone()].iter().map(|instruction| share(instruction.counts.own.amount, whole));
        if span.len() <= SHORT_LOOP && shares.sum::<f64>() >= HOT_LOOP {
            wanted.push(span);
        }
    }
    wanted.sort_by_key(|span| span.start);

    let mut parts: Vec<Range<usize>> = Vec::new();
    for span in wanted {
        match parts.last_mut() {
            Some(last) if span.start <= last.end + CONTEXT => last.end = last.end.max(span.end),
            _ => parts.push(span),
        }
    }
    parts.sort_by_key(|part| Reverse(amount_in(&instructions[part.clone()])));
    let mut left = amount_in(instructions);
    let mut needed = 0;
    while needed < parts.len() && share(left, whole) > LEFT_OUT {
        left = left.saturating_sub(amount_in(&instructions[parts[needed].clone()]));
        needed += 1;
    }
    parts.truncate(needed);
    parts
}
