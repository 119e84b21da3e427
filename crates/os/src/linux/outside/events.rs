//! The events that can drive samples in place of CPU time, by the names that perf gives them.

use std::io;

use tickscope_probe::Errno;

use super::access::{Access, why_refused};
use super::task::Task;
use crate::linux::perf::{Attributes, EXCLUDE_HYPERVISOR, EXCLUDE_KERNEL, TASK_CLOCK, TYPE_SOFTWARE};

const TYPE_HARDWARE: u32 = 0;
const TYPE_CACHE: u32 = 3;
const TYPE_RAW: u32 = 4;
const EXCLUDE_USER: u64 = 1 << 4;

const CPU_CLOCK: u64 = 0;
const CONTEXT_SWITCHES: u64 = 3;
const MIGRATIONS: u64 = 4;

// Each list is in the order of the kernel's numbers. An event's first name is its usual one.
const SOFTWARE: [&str; 9] = [
    "cpu-clock",
    "task-clock",
    "page-faults faults",
    "context-switches cs",
    "cpu-migrations migrations",
    "minor-faults",
    "major-faults",
    "alignment-faults",
    "emulation-faults",
];
const HARDWARE: [&str; 10] = [
    "cycles cpu-cycles",
    "instructions",
    "cache-references",
    "cache-misses",
    "branches branch-instructions",
    "branch-misses",
    "bus-cycles",
    "stalled-cycles-frontend idle-cycles-frontend",
    "stalled-cycles-backend idle-cycles-backend",
    "ref-cycles",
];
const CACHES: [&str; 7] = ["L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node"];
/// For each operation, the endings for accesses and for misses.
const CACHE_OPERATIONS: [[&str; 2]; 3] =
    [["loads", "load-misses"], ["stores", "store-misses"], ["prefetches", "prefetch-misses"]];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PerfEvent {
    kind: u32,
    config: u64,
    /// The flags of the modes in which it is not counted.
    excluded: u64,
}

/// Each event, with its names.
fn known() -> impl Iterator<Item = (u32, u64, String)> {
    let listed = |kind: u32, list: &'static [&str]| {
        (0..).zip(list).map(move |(config, &names)| (kind, config, names.into()))
    };
    let mut caches = Vec::new();
    for (cache, name) in (0..).zip(CACHES) {
        for (operation, endings) in (0..).zip(CACHE_OPERATIONS) {
            for (is_miss, ending) in (0_u64..).zip(endings) {
                caches.push((TYPE_CACHE, cache | operation << 8 | is_miss << 16, format!("{name}-{ending}")));
            }
        }
    }
    listed(TYPE_SOFTWARE, &SOFTWARE).chain(listed(TYPE_HARDWARE, &HARDWARE)).chain(caches)
}

impl PerfEvent {
    /// Takes a name, or `r` and a processor's own number in hexadecimal. `:u` or `:k` after it counts only in that mode.
    pub fn named(text: &str) -> Result<Self, String> {
        let (name, excluded) = match text.split_once(':') {
            None => (text, 0),
            Some((name, "u")) => (name, EXCLUDE_KERNEL),
            Some((name, "k")) => (name, EXCLUDE_USER),
            Some(_) => return Err("only :u and :k can follow a name; for tracepoints and the rest, use `perf record` and `tickscope import`".into()),
        };
        let listed =
            known().find(|(.., names)| names.split(' ').any(|known| known.eq_ignore_ascii_case(name)));
        let raw = || Some((TYPE_RAW, u64::from_str_radix(name.strip_prefix('r')?, 16).ok()?));
        let (kind, config) = listed.map(|(kind, config, _)| (kind, config)).or_else(raw).ok_or(
            "no event has this name; give page-faults, major-faults, context-switches, cycles, instructions, cache-misses, branch-misses or another that `perf list hw sw cache` shows",
        )?;
        if excluded != 0 && (Self { kind, config, excluded: 0 }).is_cpu_time() {
            return Err("a clock counts in both modes; leave out :u or :k".into());
        }
        Ok(Self { kind, config, excluded })
    }

    /// Its usual name, which [`Self::named`] takes.
    pub fn name(self) -> String {
        let listed = known().find(|&(kind, config, _)| (kind, config) == (self.kind, self.config));
        let names = listed.map_or_else(|| format!("r{:x}", self.config), |(.., names)| names);
        let mode = match self.excluded {
            EXCLUDE_KERNEL => ":u",
            EXCLUDE_USER => ":k",
            _ => "",
        };
        format!("{}{mode}", names.split(' ').next().unwrap_or_default())
    }

    /// Whether it is all of a thread's CPU time.
    pub fn is_cpu_time(self) -> bool {
        self.kind == TYPE_SOFTWARE && matches!(self.config, CPU_CLOCK | TASK_CLOCK) && self.excluded == 0
    }

    pub(super) fn apply_to(self, attributes: Attributes) -> Attributes {
        Attributes {
            kind: self.kind,
            config: self.config,
            flags: attributes.flags | self.excluded,
            ..attributes
        }
    }

    fn try_to_sample(self) -> Result<(), Errno> {
        let attributes =
            Attributes { sample_period: 1 << 30, flags: EXCLUDE_HYPERVISOR, ..Attributes::default() };
        self.apply_to(attributes).open(0, None).map(drop)
    }

    /// The event as far as this user may sample it, which can be in user mode alone. The error has the cause and the remedy.
    pub fn allowed(self) -> Result<Self, String> {
        let in_user_mode = Self { excluded: EXCLUDE_KERNEL, ..self };
        let is_of_kernel = self.excluded == EXCLUDE_USER
            || (self.kind == TYPE_SOFTWARE && matches!(self.config, CONTEXT_SWITCHES | MIGRATIONS));
        if is_of_kernel && self.excluded == EXCLUDE_KERNEL {
            return Err("it happens only in the kernel; leave out :u".into());
        }
        let Err(first) = self.try_to_sample() else { return Ok(self) };
        let last = if matches!(first.0, libc::EACCES | libc::EPERM) {
            in_user_mode.try_to_sample()
        } else {
            Err(first)
        };
        match last {
            Ok(()) if is_of_kernel => Err(
                "it happens in the kernel, and perf shows this user only user mode; run tickscope with sudo, or run `sudo sysctl kernel.perf_event_paranoid=1`".into(),
            ),
            // Time in the kernel is accounted for even where it cannot be seen.
            Ok(()) => Ok(if self.is_cpu_time() { self } else { in_user_mode }),
            Err(Errno(libc::ENOENT | libc::ENODEV | libc::EOPNOTSUPP | libc::EINVAL)) => Err(
                "this machine has no such counter, and most virtual machines have none at all; page-faults and context-switches need none".into(),
            ),
            Err(Errno(number)) => {
                Err(why_refused(Task::main_of(std::process::id()), Access::Perf, &io::Error::from_raw_os_error(number)))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_have_the_kernel_s_numbers() {
        for (given, usual, kind, config) in [
            ("faults:u", "page-faults:u", 1, 2),
            ("cs", "context-switches", 1, 3),
            ("major-faults", "major-faults", 1, 6),
            ("cpu-cycles:k", "cycles:k", 0, 0),
            ("branch-misses", "branch-misses", 0, 5),
            ("ref-cycles", "ref-cycles", 0, 9),
            ("l1-dcache-load-misses", "L1-dcache-load-misses", 3, 0x1_0000),
            ("dTLB-stores", "dTLB-stores", 3, 0x103),
            ("r01C2", "r1c2", 4, 0x1c2),
        ] {
            let event = PerfEvent::named(given).unwrap();
            assert_eq!((&*event.name(), event.kind, event.config), (usual, kind, config));
        }
    }
}
