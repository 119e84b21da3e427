//! A [`Filter`] chooses which samples count and how their frames are shown. A `Selection` is what it keeps of one
//! recording.

use std::ops::Range;

use rustc_hash::FxHashSet;
use tickscope_format::{AllocationAt, Contents, SampleAt};
use tickscope_wire::WaitState;

use super::name_test::NameTest;
use super::row::Row;

/// The class that is shown for what `malloc` and Rust's allocator give.
pub const NATIVE_CLASS: &str = "[native]";

/// A sample must pass every part. An empty list passes everything.
#[derive(Default)]
pub struct Filter {
    /// Each is an id, or a part of a name. One has to match.
    pub threads: Vec<String>,
    pub processes: Vec<String>,
    /// Whole names. One has to match.
    pub isolates: Vec<String>,
    pub states: Vec<String>,
    pub classes: Vec<String>,
    /// What a thread waited in. One has to match.
    pub waits: Vec<WaitState>,
    /// Threads that only waited for work are left out.
    pub hide_idle: bool,
    /// Keys and values. For each key that is named, one has to match.
    pub labels: Vec<(String, String)>,
    /// Times since the recording began. `from_ns` is included, and `to_ns` is not.
    pub from_ns: Option<u64>,
    pub to_ns: Option<u64>,
    /// The time since the recording began at which live amounts are taken, in place of its end.
    pub live_at_ns: Option<u64>,
    /// Some function of the stack has to pass it.
    pub focus: Option<NameTest>,
    /// No function of the stack may pass it.
    pub ignore: Option<NameTest>,
    /// Each tier of a guest function counts as a function of its own.
    pub split_tiers: bool,
    /// Native frames are left out, and their time goes to the guest frame that called them.
    pub hide_native: bool,
    /// A runtime's own frames are left out of the stacks that have guest frames. `focus` and `ignore` still see them.
    pub fold_runtime: bool,
}

/// A sum over everything, and the same sum over what the filter keeps.
#[derive(Clone, Copy, Default)]
pub(super) struct Filtered<T> {
    pub all: T,
    pub wanted: T,
}

pub(super) struct Selection {
    pub processes: Vec<bool>,
    pub threads: Vec<bool>,
    tags: Vec<bool>,
    waits: Vec<WaitState>,
    pub times: Range<u64>,
    /// Under a filter of tags or functions, the processes and ids of the isolates that have a sample left.
    pub isolates: Option<FxHashSet<(u32, u64)>>,
    /// For each leaf that is kept, the node that it is shown at.
    pub nodes: Vec<Option<u32>>,
}

impl Selection {
    /// The isolates and nodes are filled in later, once functions have names.
    pub fn new(filter: &Filter, contents: &Contents) -> Self {
        Self {
            processes: (0..contents.processes.len() as u32)
                .map(|process| filter.wants_process(contents, process))
                .collect(),
            threads: filter.wanted_threads(contents),
            tags: filter.wanted_tags(contents),
            waits: filter.waits.clone(),
            times: filter.wanted_times(contents),
            isolates: None,
            nodes: Vec::new(),
        }
    }

    #[inline]
    fn has(&self, row: &Row) -> bool {
        self.threads[row.thread as usize] && self.tags[row.tags as usize]
    }

    /// It is asked apart from the rest, because a state can depend on the names of functions.
    pub fn has_wait(&self, wait: WaitState) -> bool {
        self.waits.is_empty() || self.waits.contains(&wait)
    }

    /// The part of a sample that is kept, which is less than all of it where it spans an end of the times.
    #[inline]
    pub fn part_of(&self, sample: &SampleAt, row: &Row) -> Option<SampleAt> {
        if self.has(row) { sample.within(&self.times) } else { None }
    }

    #[inline]
    pub fn has_allocation(&self, allocation: &AllocationAt, row: &Row) -> bool {
        self.has(row) && self.times.contains(&allocation.time_ns)
    }
}

fn is_chosen(choices: &[String], id: u32, name: &str) -> bool {
    let matches = |choice: &String| match choice.parse::<u32>() {
        Ok(number) => number == id || choice == name,
        Err(_) => name.contains(choice.as_str()),
    };
    choices.is_empty() || choices.iter().any(matches)
}

impl Filter {
    pub(super) fn kinds(&self) -> Vec<&'static str> {
        let kinds = [
            ("process", !self.processes.is_empty()),
            ("thread", !self.threads.is_empty()),
            ("isolate", !self.isolates.is_empty()),
            ("state", !self.states.is_empty()),
            ("class", !self.classes.is_empty()),
            ("wait", !self.waits.is_empty()),
            ("label", !self.labels.is_empty()),
            ("time", self.from_ns.is_some() || self.to_ns.is_some()),
            ("function", self.focus.is_some() || self.ignore.is_some()),
        ];
        kinds.into_iter().filter_map(|(kind, is_set)| is_set.then_some(kind)).collect()
    }

    pub(super) fn tests_tags_or_functions(&self) -> bool {
        [&self.isolates, &self.states, &self.classes].iter().any(|names| !names.is_empty())
            || !self.labels.is_empty()
            || self.focus.is_some()
            || self.ignore.is_some()
    }

    fn wants_process(&self, contents: &Contents, number: u32) -> bool {
        let process = &contents.processes[number as usize];
        [&process.name, contents.title_of(number)]
            .iter()
            .any(|name| is_chosen(&self.processes, process.pid, name))
    }

    fn wanted_threads(&self, contents: &Contents) -> Vec<bool> {
        let wanted = contents.threads.iter().map(|thread| {
            is_chosen(&self.threads, thread.tid, &thread.name) && self.wants_process(contents, thread.process)
        });
        wanted.collect()
    }

    fn wanted_tags(&self, contents: &Contents) -> Vec<bool> {
        let is_among = |choices: &[String], name: Option<&str>| {
            choices.is_empty() || choices.iter().any(|choice| Some(&**choice) == name)
        };
        let is_allowed =
            |label: (&str, &str)| self.labels.iter().any(|(key, value)| (&**key, &**value) == label);
        let is_wanted = |tags: u32| {
            let has_allowed =
                |key: &str| contents.labels_of(tags).any(|label| label.0 == key && is_allowed(label));
            is_among(&self.isolates, contents.isolate_of(tags))
                && is_among(&self.states, contents.state_of(tags))
                && is_among(&self.classes, contents.class_of(tags).or(Some(NATIVE_CLASS)))
                && self.labels.iter().all(|(key, _)| has_allowed(key))
        };
        (0..contents.tags.len() as u32).map(is_wanted).collect()
    }

    fn wanted_times(&self, contents: &Contents) -> Range<u64> {
        let moment = |elapsed: u64| contents.start.time_ns.saturating_add(elapsed);
        self.from_ns.filter(|&from| from > 0).map_or(0, moment)..self.to_ns.map_or(u64::MAX, moment)
    }
}
