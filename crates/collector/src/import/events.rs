//! Deciding which of perf's events are imported, and which of them count as one.

use linux_perf_data::AttributeDescription;
use linux_perf_data::linux_perf_event_reader::{
    AttrFlags, PerfEventType, SamplingPolicy, SoftwareCounterType,
};

/// An event of the recording. perf can have it in parts: one for each mode, or for each kind of core.
pub struct ImportedEvent {
    pub name: String,
    /// The indexes of perf's events.
    pub(super) parts: Vec<usize>,
    /// Only one event can be the recording's CPU time.
    pub(super) is_cpu_time: bool,
    pub(super) rate_hz: u64,
    pub(super) period: u64,
}

pub(super) fn full_name(event: &AttributeDescription) -> &str {
    event.name().unwrap_or("events")
}

/// The rate is zero where the period is fixed.
pub(super) fn rate_and_period(event: &AttributeDescription) -> (u64, u64) {
    match event.attr.sampling_policy {
        SamplingPolicy::Frequency(hertz) => (hertz, 1_000_000_000 / hertz.max(1)),
        SamplingPolicy::Period(period) => (0, period.get()),
        SamplingPolicy::NoSampling => (0, 1),
    }
}

/// The unit that counts it, and its own name: `cpu_core` and `cycles` of `cpu_core/cycles/u`. The unit is mostly empty.
fn unit_and_name(full: &str) -> (&str, &str) {
    match full.split('/').collect::<Vec<_>>()[..] {
        [unit, name, _]
            if unit == "cpu"
                || unit.starts_with("cpu_")
                || unit.contains("_pmu")
                || unit.starts_with("armv") =>
        {
            // A raw event has no name but its terms.
            (unit, name.split([':', ',']).next().filter(|first| !first.contains('=')).unwrap_or(name))
        }
        [name, ..] => match name.rsplit_once(':') {
            // A tracepoint has a colon in its name too.
            Some((name, modifiers)) if modifiers.chars().all(|letter| "ukhIGHpPSDWe".contains(letter)) => {
                ("", name)
            }
            _ => ("", name),
        },
        [] => ("", full),
    }
}

/// Whether two events count the same thing, but never the same occurrence of it.
fn are_parts_of_one(first: &AttributeDescription, second: &AttributeDescription) -> bool {
    let [(first_unit, first_name), (second_unit, second_name)] =
        [first, second].map(|event| unit_and_name(full_name(event)));
    let excluded = first.attr.flags | second.attr.flags;
    let are_of_other_modes = excluded.contains(AttrFlags::EXCLUDE_USER | AttrFlags::EXCLUDE_KERNEL);
    let are_of_other_cores =
        first_unit != second_unit && [first_unit, second_unit].iter().all(|unit| !["", "cpu"].contains(unit));
    first_name == second_name && (are_of_other_cores || are_of_other_modes)
}

/// `wanted` is the name of the only event to take, with or without its modifiers.
pub(super) fn choose(all: &[AttributeDescription], wanted: Option<&str>) -> Vec<ImportedEvent> {
    let is_exact = all.iter().any(|event| wanted == Some(full_name(event)));
    let mut events = Vec::<ImportedEvent>::new();
    for (index, event) in all.iter().enumerate() {
        let (full, (_, name)) = (full_name(event), unit_and_name(full_name(event)));
        let is_named = |wanted: &str| {
            wanted == full || (!is_exact && (wanted == name || full.split([':', '/']).next() == Some(wanted)))
        };
        if !wanted.map_or(name != "dummy", is_named) {
            continue;
        }
        let is_whole =
            |known: &&mut ImportedEvent| known.parts.iter().all(|&part| are_parts_of_one(&all[part], event));
        if let Some(whole) = events.iter_mut().find(is_whole) {
            whole.parts.push(index);
            whole.name = name.into();
            continue;
        }
        let is_clock = matches!(
            event.attr.type_,
            PerfEventType::Software(SoftwareCounterType::CpuClock | SoftwareCounterType::TaskClock)
        );
        let (rate_hz, period) = rate_and_period(event);
        let is_cpu_time = is_clock && !events.iter().any(|known| known.is_cpu_time);
        events.push(ImportedEvent { name: full.into(), parts: vec![index], is_cpu_time, rate_hz, period });
    }
    if wanted.is_some() {
        events.truncate(1);
    }
    events
}

impl ImportedEvent {
    /// As a recording's first record has it.
    pub(super) fn stored_name(&self) -> String {
        if self.is_cpu_time { String::new() } else { self.name.clone() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_found_among_units_terms_and_modifiers() {
        for (full, expected) in [
            ("cycles:ppp", ("", "cycles")),
            ("cpu_atom/cycles:P/", ("cpu_atom", "cycles")),
            ("cpu/instructions/k", ("cpu", "instructions")),
            ("cpu-clock/freq=99/", ("", "cpu-clock")),
            ("minor-faults/period=1/u", ("", "minor-faults")),
            ("sched:sched_switch", ("", "sched:sched_switch")),
        ] {
            assert_eq!(unit_and_name(full), expected);
        }
    }
}
