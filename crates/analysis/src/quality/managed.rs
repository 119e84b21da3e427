//! This file says which runtimes' heaps were sampled, and what is missing or in doubt.

use std::collections::{BTreeMap, BTreeSet};

use tickscope_format::Contents;
use tickscope_text::{inert, size};

use super::figures::Quality;
use crate::model::Row;
use crate::totals::Totals;

/// A heap that is smaller than this hides nothing that matters.
const NOTABLE_BYTES: u64 = 4 << 20;
/// CPython keeps freed objects of these types for the next one, without telling its allocator.
const RECYCLED: [&str; 4] = ["dict", "list", "tuple", "float"];

/// The live bytes in CPython's objects of those types.
pub fn recyclable_bytes(contents: &Contents, rows: impl Iterator<Item = (Row, Totals)>) -> u64 {
    if !contents.managed_heaps.values().any(|heap| heap.runtime == "CPython") {
        return 0;
    }
    let recycled =
        rows.filter(|(row, _)| contents.class_of(row.tags).is_some_and(|class| RECYCLED.contains(&class)));
    recycled.map(|(_, totals)| totals.live.bytes).fold(0, u64::saturating_add)
}

/// What the summary's line on the heap ends with.
pub(super) fn summary(contents: &Contents) -> String {
    let sampled = contents.managed_heaps.values().filter(|heap| heap.refusal.is_empty());
    let names = BTreeSet::from_iter(sampled.map(|heap| inert(&heap.runtime)));
    if names.is_empty() {
        String::new()
    } else {
        format!(", with the objects of {}", Vec::from_iter(names).join(" and "))
    }
}

/// For each runtime and reason, the most that one process had resident in a heap that was not sampled.
fn unseen_heaps(contents: &Contents) -> BTreeMap<(&str, &str), u64> {
    let mut most_by_process = BTreeMap::<u32, u64>::new();
    for resident in &contents.residents {
        let most = most_by_process.entry(resident.process).or_default();
        *most = resident.managed.max(*most);
    }
    let mut unseen = BTreeMap::<_, u64>::new();
    let mut heaps = contents.managed_heaps.values().peekable();
    while let Some(heap) = heaps.next() {
        // A process that was sampled from outside has an entry with no name, which comes before that of its runtime.
        let is_replaced =
            heap.runtime.is_empty() && heaps.peek().is_some_and(|next| next.process == heap.process);
        if !heap.refusal.is_empty() && !is_replaced {
            let most = unseen.entry((&*heap.runtime, &*heap.refusal)).or_default();
            *most = most_by_process.get(&heap.process).copied().unwrap_or(0).max(*most);
        }
    }
    unseen
}

pub(super) fn advice(contents: &Contents, quality: &Quality) -> Vec<String> {
    let mut advice = Vec::new();
    for ((runtime, refusal), bytes) in
        unseen_heaps(contents).into_iter().filter(|&(_, bytes)| bytes >= NOTABLE_BYTES)
    {
        let whose = if runtime.is_empty() { "A process" } else { &inert(runtime) };
        advice.push(format!(
            "{whose} had {} resident in a heap that is not sampled, because {}. A leak there is in no stack. `tickscope report --memory` shows whether it grew.",
            size(bytes),
            inert(refusal)
        ));
    }
    if quality.uncollected_bytes >= NOTABLE_BYTES {
        advice.push(format!(
            "{} that counts as live may be garbage, because no collection has been seen since its code began to allocate. Record for longer.",
            size(quality.uncollected_bytes)
        ));
    }
    if quality.recyclable_bytes >= NOTABLE_BYTES.max(quality.totals.live.bytes / 10) {
        advice.push(format!(
            "{} of what is live is in dicts, lists, tuples and floats. CPython reuses those unseen, so some can stand under code that made one and let it go. Their contents have the right stacks.",
            size(quality.recyclable_bytes)
        ));
    }
    advice
}
