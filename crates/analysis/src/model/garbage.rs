//! Telling garbage from live objects, in a heap that frees only at a collection.
//!
//! A collection has looked at every object up to the youngest that it freed. Of those that are younger, each is taken to live
//! with the chance with which the older objects of its stack did.

use rustc_hash::FxHashMap;

use super::code::Node;
use super::regions::Named;
use super::row::Row;
use crate::totals::Amount;

/// Frees that are closer together than this are of one collection.
const COLLECTION_GAP_NS: u64 = 1_000_000;
/// A stack that has been sampled for less than this many intervals may be as old as any, and only have been missed.
const RARE_INTERVALS: u64 = 4;

/// What the frees of one process say of its collections.
#[derive(Clone, Copy, Default)]
pub(super) struct Collections {
    /// When the youngest object that has been freed was allocated.
    judged_until_ns: u64,
    last_free_ns: u64,
    /// When the collection before the one of the last free ended.
    previous_end_ns: u64,
}

impl Collections {
    /// Returns whether the object was freed by the first collection that it met.
    pub fn note_free(&mut self, allocated_ns: u64, freed_ns: u64) -> bool {
        if freed_ns > self.last_free_ns.saturating_add(COLLECTION_GAP_NS) {
            self.previous_end_ns = self.last_free_ns;
        }
        self.last_free_ns = freed_ns;
        self.judged_until_ns = self.judged_until_ns.max(allocated_ns);
        allocated_ns >= self.previous_end_ns
    }

    pub fn has_judged(&self, allocated_ns: u64) -> bool {
        allocated_ns <= self.judged_until_ns
    }
}

/// The collected heaps at one moment. Accounts are the ledger's.
#[derive(Default)]
pub(super) struct Census {
    /// An account, and bytes of it that collections have judged.
    pub judged: Vec<(u32, Judged)>,
    pub young: Vec<Young>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Judged {
    pub freed_bytes: u64,
    pub kept_bytes: u64,
}

/// A live block that no collection has looked at.
pub(super) struct Young {
    pub block: u64,
    pub account: u32,
    pub amount: Amount,
}

/// Where an allocation was made, in terms that stay the same when its code moves to another tier.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Origin {
    /// The numbers of its chain of guest calls, and of the last of those. Both are 0 in a stack that has none.
    guest_stack: u32,
    guest_line: u32,
}

/// The sets of objects that a young one can be compared with, from the most alike to the least.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Peers {
    NativeStack { node: u32, tags: u32 },
    GuestStack { number: u32, tags: u32 },
    GuestLine { number: u32, tags: u32 },
    Class { tags: u32 },
    Process,
}

/// It knows the origin of each node.
pub(super) struct Estimator {
    origins: Vec<Origin>,
    rare_bytes: u64,
}

impl Estimator {
    pub fn new(nodes: &[Node], named: &Named<'_>, heap_interval: u64) -> Self {
        let (mut lines, mut stacks) = (FxHashMap::default(), FxHashMap::default());
        let mut origins = vec![Origin::default(); nodes.len()];
        for (number, node) in nodes.iter().enumerate().skip(1) {
            let mut origin = origins[node.parent as usize];
            for call in &named.locations[named.sites[node.site as usize].location as usize].calls {
                let function = &named.functions[call.function as usize];
                if !function.is_runtime_code() {
                    let (next_line, next_stack) = (lines.len() as u32 + 1, stacks.len() as u32 + 1);
                    let guest_line = *lines
                        .entry((function.name_without_tier(), call.file, call.line))
                        .or_insert(next_line);
                    let guest_stack = *stacks.entry((origin.guest_stack, guest_line)).or_insert(next_stack);
                    origin = Origin { guest_stack, guest_line };
                }
            }
            origins[number] = origin;
        }
        Self { origins, rare_bytes: heap_interval.saturating_mul(RARE_INTERVALS) }
    }

    fn peers(&self, &(Row { node, tags, .. }, process): &(Row, u32)) -> [(u32, Peers); 4] {
        let Origin { guest_stack, guest_line } = self.origins[node as usize];
        let stack = match guest_stack {
            0 => Peers::NativeStack { node, tags },
            number => Peers::GuestStack { number, tags },
        };
        [stack, Peers::GuestLine { number: guest_line, tags }, Peers::Class { tags }, Peers::Process]
            .map(|peers| (process, peers))
    }

    /// The part of each young block that is expected to be garbage. `accounts` has their rows and processes.
    ///
    /// It is `None` for a stack that has allocated much, and all of it since the last collection. That is something new in the
    /// program, of which other code says nothing.
    pub fn garbage(&self, census: &Census, accounts: &[(Row, u32)]) -> Vec<Option<Amount>> {
        let mut judged = FxHashMap::<_, Judged>::default();
        for (account, more) in &census.judged {
            for peers in self.peers(&accounts[*account as usize]) {
                let sum = judged.entry(peers).or_default();
                sum.freed_bytes = sum.freed_bytes.saturating_add(more.freed_bytes);
                sum.kept_bytes = sum.kept_bytes.saturating_add(more.kept_bytes);
            }
        }
        let mut young_bytes = FxHashMap::<_, u64>::default();
        for young in &census.young {
            let sum = young_bytes.entry(self.peers(&accounts[young.account as usize])[0]).or_default();
            *sum = sum.saturating_add(young.amount.bytes);
        }
        let estimate = |young: &Young| {
            let peers = self.peers(&accounts[young.account as usize]);
            let comparable = if young_bytes[&peers[0]] < self.rare_bytes { &peers[..] } else { &peers[..1] };
            Some(comparable.iter().find_map(|peers| judged.get(peers))?.garbage_in(young.amount))
        };
        census.young.iter().map(estimate).collect()
    }
}

impl Judged {
    fn garbage_in(self, amount: Amount) -> Amount {
        if self.kept_bytes == 0 {
            return amount;
        }
        let share = self.freed_bytes as f64 / (self.freed_bytes as f64 + self.kept_bytes as f64);
        let part = |whole: u64| (whole as f64 * share) as u64;
        Amount {
            bytes: part(amount.bytes),
            objects: part(amount.objects),
            blocks: 0,
            variance: part(amount.variance),
        }
    }
}
