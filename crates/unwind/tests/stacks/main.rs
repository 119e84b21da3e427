//! Stacks that were saved from real programs give exactly the frames that those programs noted, on every host.
//!
//! `../capture/shapes.c` has the functions, and `../capture/remake` makes the files in `../saved` from them.

mod file;
mod walker;

use tickscope_unwind::{Aarch64, Processor, X86_64};
use tickscope_wire::event::WalkEnd;

use crate::file::Case;
use crate::walker::Walker;

/// The deepest stack. Its frames are all ordinary, so it goes through the fast path and the trail.
const RECURSION: &str = "recursion+0";

fn check_every_case<P: Processor>(mut walker: Walker<P>) {
    for case in std::mem::take(&mut walker.program.cases) {
        walker.check(&case, &case.frames, WalkEnd::Root);
    }
}

fn check_depth_limits<P: Processor>(mut walker: Walker<P>) {
    for name in [RECURSION, "signal+0"] {
        let case = walker.program.case(name).clone();
        for depth in 0..=case.frames.len() {
            let end = if depth < case.frames.len() { WalkEnd::Depth } else { WalkEnd::Root };
            walker.max_depth = depth;
            walker.check(&case, &case.frames[..depth], end);
        }
    }
}

fn check_skipping<P: Processor>(mut walker: Walker<P>) {
    let case = walker.program.case(RECURSION).clone();
    for skip in 0..=case.frames.len() {
        walker.skip = skip;
        walker.check(&case, &case.frames[skip..], WalkEnd::Root);
    }
}

/// Where the callers have saved their return addresses, leaf end first.
fn return_address_slots(case: &Case, signature_mask: u64) -> Vec<u64> {
    let is_return_address = |word: u64| case.frames[2..].contains(&(word & !signature_mask).wrapping_sub(1));
    let words = case.memory.iter().flat_map(|saved| saved.words());
    let slots: Vec<u64> =
        words.filter(|&(_, word)| is_return_address(word)).map(|(address, _)| address).collect();
    assert_eq!(slots.len(), case.frames.len() - 2);
    slots
}

/// Cuts the saved stack short at each return address in turn, as a copy of limited size would.
fn check_truncation<P: Processor>(mut walker: Walker<P>, end: WalkEnd) {
    let mut case = walker.program.case(RECURSION).clone();
    for slot in return_address_slots(&case, walker.program.signature_mask).into_iter().rev() {
        for saved in &mut case.memory {
            saved.bytes.truncate(slot.saturating_sub(saved.address) as usize);
        }
        case.frames.pop();
        walker.check(&case, &case.frames, end);
    }
}

fn check_warm_cache<P: Processor>(mut walker: Walker<P>) {
    let case = walker.program.case(RECURSION).clone();
    let mut addresses = case.frames.clone();
    addresses.dedup();
    assert_eq!(walker.walk(&case, false).1 as usize, addresses.len());
    assert_eq!(walker.walk(&case, false).1, 0);
}

macro_rules! saved_stacks {
    ($name:ident, $processor:ty, $file:literal, truncated: $end:expr) => {
        mod $name {
            use super::*;

            pub fn walker() -> Walker<$processor> {
                Walker::new(include_str!(concat!("../saved/", $file)))
            }

            #[test]
            fn every_stack_is_walked_exactly() {
                check_every_case(walker());
            }

            #[test]
            fn the_depth_limit_keeps_the_leaf_end() {
                check_depth_limits(walker());
            }

            #[test]
            fn skipping_leaves_out_the_leaf_end() {
                check_skipping(walker());
            }

            #[test]
            fn a_truncated_stack_gives_the_frames_below_the_cut() {
                check_truncation(walker(), $end);
            }

            #[test]
            fn the_tables_are_read_once_for_each_address() {
                check_warm_cache(walker());
            }
        }
    };
}

saved_stacks!(x86_64_tables, X86_64, "x86_64-tables.txt", truncated: WalkEnd::Unreadable);
saved_stacks!(x86_64_frame_pointers, X86_64, "x86_64-frame-pointers.txt", truncated: WalkEnd::NoUnwindInfo);
saved_stacks!(aarch64_tables, Aarch64, "aarch64-tables.txt", truncated: WalkEnd::Unreadable);
saved_stacks!(aarch64_frame_pointers, Aarch64, "aarch64-frame-pointers.txt", truncated: WalkEnd::NoUnwindInfo);
saved_stacks!(aarch64_signed, Aarch64, "aarch64-signed.txt", truncated: WalkEnd::Unreadable);

/// Without its table, nothing marks the root function as such. Only the stack's bounds can tell.
fn check_root_without_table<P: Processor>(mut walker: Walker<P>) {
    let case = walker.program.case(RECURSION).clone();
    walker.hide_tables(0..u64::MAX);
    walker.check(&case, &case.frames, WalkEnd::NoUnwindInfo);
    // Now the stack ends one word above the last frame record.
    walker.program.stack.end = return_address_slots(&case, 0).last().unwrap() + 16;
    walker.check(&case, &case.frames, WalkEnd::Root);
}

#[test]
fn frame_pointers_reach_the_root_only_at_the_top_of_the_stack() {
    check_root_without_table(x86_64_frame_pointers::walker());
    check_root_without_table(aarch64_frame_pointers::walker());
}

/// A frame record can lie anywhere in its frame, so after it the caller's stack pointer has to be corrected.
#[test]
fn on_aarch64_a_leaf_without_a_table_leads_to_callers_that_have_one() {
    let mut walker = aarch64_signed::walker();
    for case in std::mem::take(&mut walker.program.cases) {
        walker.hide_tables(case.frames[0]..case.frames[0] + 4);
        walker.check(&case, &case.frames, WalkEnd::Root);
    }
}

#[test]
fn a_signature_that_is_not_removed_ends_the_walk() {
    let mut walker = aarch64_signed::walker();
    let case = walker.program.case(RECURSION).clone();
    walker.program.signature_mask = 0;
    // The leaf signs nothing, so its caller is found.
    let (stack, _) = walker.walk(&case, false);
    assert_eq!(stack.frames[..2], case.frames[..2]);
    assert!(stack.frames.len() <= 3 && stack.end.is_failure(), "{stack:x?}");
}
