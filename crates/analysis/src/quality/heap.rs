//! This file says how far the sampling of allocations can be trusted.

use tickscope_format::Contents;
use tickscope_format::records::Start;
use tickscope_text::{counted, size};
use tickscope_wire::Counter;

use crate::totals::Totals;

const OWN_ALLOCATOR: &str = "wrap it in `tickscope::Allocator` if the program is in Rust, or report its blocks with `tickscope_heap_allocated`";
/// A process that had no more than this resident gives no reason to look for memory that was not seen.
const SMALL_PROCESS_BYTES: u64 = 256 << 20;

pub fn store_full_advice(start: &Start) -> String {
    format!(
        "{} outstanding, which is all that there is room for. New ones are not recorded until some are freed. Raise {}, or sample less often with {}.",
        counted(start.heap_blocks.into(), "sampled allocation")
            + if start.heap_blocks == 1 { " was" } else { " were" },
        start.option_name("heap-blocks"),
        start.option_name("heap"),
    )
}

fn unrecorded(contents: &Contents) -> u64 {
    contents
        .counter(Counter::UnrecordedStoreFull)
        .saturating_add(contents.counter(Counter::UnrecordedRingFull))
}

pub(super) fn summary(contents: &Contents, totals: &Totals) -> String {
    let sampled = counted(totals.blocks, "allocation");
    let mut text = match contents.start.heap_interval {
        1 => format!("{sampled}, each one recorded"),
        last if contents.start.first_heap_interval != 0 => format!(
            "{sampled} sampled, at an interval that grows from {} to at most {}",
            size(contents.start.first_heap_interval),
            size(last)
        ),
        interval => format!("{sampled} sampled, one in {} on average", size(interval)),
    };
    if unrecorded(contents) > 0 {
        text = format!(
            "{}; {} left out, standing for about {}",
            text.trim_end_matches(", each one recorded"),
            counted(unrecorded(contents), "other"),
            size(contents.counter(Counter::UnrecordedBytes))
        );
    }
    text
}

pub(super) fn advice(contents: &Contents, totals: &Totals) -> Vec<String> {
    let start = &contents.start;
    let mut advice = Vec::new();
    let counter = |counter: Counter| contents.counter(counter);
    if counter(Counter::UnrecordedStoreFull) > 0 {
        advice.push(store_full_advice(start));
    }
    if counter(Counter::UnrecordedRingFull) > 0 {
        advice.push(format!(
            "The collector stalled and missed {}, so the heap's figures are too low. Record again.",
            counted(counter(Counter::UnrecordedRingFull), "sampled allocation")
        ));
    }
    if counter(Counter::LateFrees) > 0 {
        advice.push(format!(
            "The collector learned late of {}. None shows as a leak, but their times are inexact, and the peak may be too low.",
            counted(counter(Counter::LateFrees), "free")
        ));
    }
    let resident = counter(Counter::PeakResidentBytes);
    // A recording that covers only a part of a run says nothing about what was never seen.
    if !start.samples_heap() || start.heap_since_ns > 0 {
        return advice;
    }
    let has_agent = contents.counter(Counter::ProcessesFromOutside) < contents.processes.len() as u64;
    // A runtime's heap has a note of its own.
    let managed = contents.residents.iter().map(|resident| resident.managed).max().unwrap_or(0);
    let unexplained = resident.saturating_sub(managed);
    match totals.blocks.saturating_add(unrecorded(contents)) {
        // Another note says why.
        0 if !has_agent && !contents.processes.is_empty() => {}
        0 if counter(Counter::ThreadsAllocating) == 0 && start.origin == "library" => advice.push(
            "No allocation was seen. Make `tickscope::Allocator` the global allocator, or report blocks to a `Heap`.".into(),
        ),
        0 if counter(Counter::ThreadsAllocating) == 0 => {
            advice.push(format!("No allocation was seen. If the program's allocator is statically linked, {OWN_ALLOCATOR}."));
        }
        0 => advice.push(format!(
            "No allocation was sampled, because too few bytes were seen. Try a smaller {}. If the program has an allocator of its own, {OWN_ALLOCATOR}.",
            start.option_name("heap")
        )),
        _ if unexplained > SMALL_PROCESS_BYTES && unexplained / 8 > totals.at_peak.bytes && unrecorded(contents) == 0 => advice.push(format!(
            "A process had {} resident, far more than the heap's peak. `tickscope report --memory` shows where the rest is. If it is in an allocator of the program's own, {OWN_ALLOCATOR}.",
            size(resident)
        )),
        _ => {}
    }
    advice
}
