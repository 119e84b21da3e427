//! This file writes the ranking of locks, as text and as JSON.

use std::io;

use serde_json::{Value, json};
use tickscope_analysis::model::{Call, Profile};
use tickscope_analysis::tree::{Lock, Place};
use tickscope_text::{duration, file_name, inert, percent};

use super::table::Printer;
use crate::terminal::{BOLD, DIM, fit};

/// The text has this many waiters and holders of each lock.
const MAX_PLACES: usize = 4;

impl Printer<'_> {
    pub(super) fn locks(&mut self, locks: &[Lock<'_>]) -> io::Result<()> {
        if locks.is_empty() {
            return writeln!(self.out, "No thread was found waiting for a lock.");
        }
        let (profile, screen) = (self.profile, self.screen);
        let whole_ns = profile.totals().at_locks.ns;
        for (index, lock) in locks.iter().enumerate() {
            let process = &profile.contents.processes[lock.process as usize];
            let name = match lock.address {
                0 => format!("every {}", lock.kind.name()),
                address => format!("{} {address:#x}", lock.kind.name()),
            };
            let heading =
                format!("{} lost ({}) to {name}", duration(lock.wait_ns), percent(lock.wait_ns, whole_ns));
            let owner = screen.paint(DIM, format!("in {}, pid {}", inert(&process.name), process.pid));
            writeln!(
                self.out,
                "{}{} {owner}",
                if index == 0 { "" } else { "\n" },
                screen.paint(BOLD, heading)
            )?;
            self.places("Waiters", &lock.waiters, lock.wait_ns, 0)?;
            // Blame can be a little more than the wait, whose last moments count for the run queue.
            let blamed_ns = lock.holders.iter().fold(0, |sum, place| place.ns.saturating_add(sum));
            self.places(
                "Holders",
                &lock.holders,
                lock.wait_ns.max(blamed_ns),
                lock.wait_ns.saturating_sub(blamed_ns),
            )?;
        }
        Ok(())
    }

    fn places(
        &mut self,
        heading: &str,
        places: &[Place<'_>],
        whole_ns: u64,
        unblamed_ns: u64,
    ) -> io::Result<()> {
        let describe = |place: &Place<'_>| {
            Vec::from_iter(place.calls.iter().map(|call| call_text(self.profile, call))).join(" ← ")
        };
        let mut lines =
            Vec::from_iter(places.iter().take(MAX_PLACES).map(|place| (place.ns, describe(place))));
        if let Some(others @ [_, ..]) = places.get(MAX_PLACES..) {
            lines.push((
                others.iter().fold(0, |sum, place| place.ns.saturating_add(sum)),
                format!("{} more", others.len()),
            ));
        }
        if unblamed_ns > whole_ns / 20 {
            lines.push((unblamed_ns, "unknown: the lock showed no owner".into()));
        }
        for (index, (ns, text)) in lines.into_iter().enumerate() {
            let figures = format!(
                "  {:8}{:>6} {:>8}  ",
                if index == 0 { heading } else { "" },
                percent(ns, whole_ns),
                duration(ns)
            );
            let room =
                self.screen.width.map_or(usize::MAX, |width| width.saturating_sub(figures.chars().count()));
            writeln!(self.out, "{figures}{}", fit(&inert(&text), room))?;
        }
        Ok(())
    }
}

fn call_text(profile: &Profile<'_>, call: &Call<'_>) -> String {
    let name = &profile.functions[call.function as usize].name;
    if call.line == 0 { name.clone() } else { format!("{name} ({}:{})", file_name(call.file), call.line) }
}

pub(super) fn lock_row(profile: &Profile<'_>, lock: &Lock<'_>) -> Value {
    let place = |place: &Place<'_>| json!({"total": place.ns, "frames": Vec::from_iter(place.calls.iter().map(|call| call_json(profile, call)))});
    json!({
        "kind": lock.kind.name(),
        "address": (lock.address != 0).then(|| format!("{:#x}", lock.address)),
        "pid": profile.contents.processes[lock.process as usize].pid,
        "total": lock.wait_ns,
        "waiters": Vec::from_iter(lock.waiters.iter().map(place)),
        "holders": Vec::from_iter(lock.holders.iter().map(place)),
    })
}

pub(super) fn call_json(profile: &Profile<'_>, call: &Call<'_>) -> Value {
    let function = &profile.functions[call.function as usize];
    json!({"name": function.name, "module": profile.module_name(function), "file": call.file, "line": call.line})
}
