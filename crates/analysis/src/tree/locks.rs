//! Ranking locks by the time that threads lost to them, each with the places that waited and that held it.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use tickscope_wire::{LockKind, WaitState};

use crate::model::{Call, CodeKind, Profile};

/// A place is named by this many calls, from the first that is the program's own.
const CALLS_IN_PLACE: usize = 3;
/// How the modules and the names of what implements locks and blocking calls begin.
const LIBRARY_MODULES: &[&str] =
    &["libc.", "libc-", "libpthread", "ld-musl", "libstdc++", "linux-vdso", "[kernel]"];
const LIBRARY_NAMES: &[&str] = &[
    "__",
    "pthread_",
    "futex_",
    "std::",
    "core::",
    "<std::",
    "parking_lot",
    "lock_api::",
    "runtime.",
    "sync.",
    "internal/",
    "java.",
    "jdk.",
    "sun.",
    "[",
];

pub struct Lock<'a> {
    pub process: u32,
    pub kind: LockKind,
    /// Zero stands for all the locks of this kind.
    pub address: u64,
    pub wait_ns: u64,
    /// Both are heaviest first. The holders' sum is less than `wait_ns` where the lock showed no owner.
    pub waiters: Vec<Place<'a>>,
    pub holders: Vec<Place<'a>>,
}

pub struct Place<'a> {
    /// Innermost first.
    pub calls: Vec<Call<'a>>,
    pub ns: u64,
}

#[derive(Default)]
struct Sums<'a> {
    kind: LockKind,
    waiters: FxHashMap<Vec<Call<'a>>, u64>,
    holders: FxHashMap<Vec<Call<'a>>, u64>,
}

impl<'a> Profile<'a> {
    /// The locks that were waited for, worst first.
    pub fn locks(&self) -> Vec<Lock<'a>> {
        let mut by_lock = FxHashMap::<(u32, u64, Option<LockKind>), Sums<'a>>::default();
        for (row, totals) in
            self.rows.iter().filter(|(row, _)| [WaitState::Lock, WaitState::Holding].contains(&row.wait))
        {
            let tags = &self.contents.tags[row.tags as usize];
            let (mut kind, mut address) =
                (LockKind::from_number(tags.lock_kind).unwrap_or_default(), tags.lock_address);
            // Each waiter for one of these sleeps on a futex of its own, whose address says nothing of the mutex.
            if kind <= LockKind::Contended && self.is_at_ruby_mutex(row.node) {
                (kind, address) = (LockKind::RubyMutex, 0);
            }
            let process = self.contents.threads[row.thread as usize].process;
            let sums = by_lock.entry((process, address, (address == 0).then_some(kind))).or_default();
            // A wait that found no owner may not have known the kind.
            sums.kind = sums.kind.max(kind);
            let places = if row.wait == WaitState::Lock { &mut sums.waiters } else { &mut sums.holders };
            let sum = places.entry(self.place_of(row.node)).or_default();
            *sum = sum.saturating_add(totals.at_locks.ns).saturating_add(totals.blame.ns);
        }
        let ranked = |places: FxHashMap<Vec<Call<'a>>, u64>| {
            let mut places = Vec::from_iter(places.into_iter().map(|(calls, ns)| Place { calls, ns }));
            places.sort_by_key(|place| {
                (Reverse(place.ns), place.calls.first().map(|call| (call.function, call.line)))
            });
            places
        };
        let mut locks = Vec::new();
        for ((process, address, _), Sums { kind, waiters, holders }) in by_lock {
            let wait_ns = waiters.values().fold(0_u64, |sum, &ns| sum.saturating_add(ns));
            if wait_ns > 0 {
                locks.push(Lock {
                    process,
                    kind,
                    address,
                    wait_ns,
                    waiters: ranked(waiters),
                    holders: ranked(holders),
                });
            }
        }
        locks.sort_by_key(|lock| (Reverse(lock.wait_ns), lock.process, lock.address));
        locks
    }

    fn place_of(&self, leaf: u32) -> Vec<Call<'a>> {
        let calls = || self.stack(leaf).flat_map(|node| self.location_of(node).calls.iter().rev().copied());
        let function = |call: &Call<'_>| &self.functions[call.function as usize];
        let has_guest = calls()
            .any(|call| function(&call).kind != CodeKind::Native && !function(&call).name.starts_with('['));
        let is_own = |call: &Call<'_>| {
            let (function, begins) = (function(call), |text: &str, starts: &[&str]| {
                starts.iter().any(|start| text.starts_with(start))
            });
            let is_of_library =
                begins(self.module_name(function), LIBRARY_MODULES) || begins(&function.name, LIBRARY_NAMES);
            !(is_of_library || (has_guest && function.is_runtime_code()))
        };
        let own = Vec::from_iter(calls().filter(is_own).take(CALLS_IN_PLACE));
        if own.is_empty() { calls().take(CALLS_IN_PLACE).collect() } else { own }
    }
}
