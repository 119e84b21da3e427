//! Choosing which samples count, and how their frames are shown.

use std::ops::Range;

use rustc_hash::FxHashSet;
use tickscope_format::Contents;

use super::{Profile, Row};

/// Stands for the class of what `malloc` and Rust's allocator give.
pub const NATIVE_CLASS: &str = "[native]";

pub type NameTest = Box<dyn Fn(&str) -> bool>;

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
    /// Keys and values. For each key that is named, one has to match.
    pub labels: Vec<(String, String)>,
    /// Since the recording began: from this time, and up to but not including that one.
    pub from_ns: Option<u64>,
    pub to_ns: Option<u64>,
    /// The moment that live amounts are of, in place of the end.
    pub live_at_ns: Option<u64>,
    /// Some function of the stack has to pass it.
    pub focus: Option<NameTest>,
    /// No function of the stack may pass it.
    pub ignore: Option<NameTest>,
    /// Each tier of a guest function counts as a function of its own.
    pub split_tiers: bool,
    /// Native frames are left out, and their time goes to the guest frame that called them.
    pub hide_native: bool,
}

/// What a filter keeps of one recording.
pub(super) struct Selection {
    pub threads: Vec<bool>,
    tags: Vec<bool>,
    pub times: Range<u64>,
    /// Processes and the ids of their isolates, unless all are kept.
    pub isolates: Option<FxHashSet<(u32, u64)>>,
    /// For each leaf that is kept, the node that it is shown at.
    pub nodes: Vec<Option<u32>>,
}

impl Selection {
    #[inline]
    pub fn has(&self, row: &Row) -> bool {
        self.threads[row.thread as usize] && self.tags[row.tags as usize]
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
    /// Its isolates and nodes are left to be filled in from the profile.
    pub(super) fn select(&self, contents: &Contents) -> Selection {
        Selection {
            threads: self.wanted_threads(contents),
            tags: self.wanted_tags(contents),
            times: self.wanted_times(contents),
            isolates: None,
            nodes: Vec::new(),
        }
    }

    /// Under a filter of tags or functions, only those that have a sample left.
    pub(super) fn wanted_isolates(&self, profile: &Profile<'_>) -> Option<FxHashSet<(u32, u64)>> {
        let has_tags = [&self.isolates, &self.states, &self.classes].iter().any(|names| !names.is_empty())
            || !self.labels.is_empty();
        let tags = profile.rows.iter().map(|(row, _)| &profile.contents.tags[row.tags as usize]);
        (has_tags || self.focus.is_some() || self.ignore.is_some())
            .then(|| tags.map(|tags| (tags.process, tags.isolate)).collect())
    }

    fn wanted_threads(&self, contents: &Contents) -> Vec<bool> {
        let wanted = contents.threads.iter().map(|thread| {
            let process = &contents.processes[thread.process as usize];
            is_chosen(&self.threads, thread.tid, &thread.name)
                && is_chosen(&self.processes, process.pid, &process.name)
        });
        wanted.collect()
    }

    fn wanted_tags(&self, contents: &Contents) -> Vec<bool> {
        let is_among = |choices: &[String], name: Option<&str>| {
            choices.is_empty() || choices.iter().any(|choice| Some(&**choice) == name)
        };
        let is_wanted = |tags: u32| {
            let is_allowed = |(key, value): (&str, &str)| {
                self.labels.iter().any(|wanted| wanted.0 == key && wanted.1 == value)
            };
            is_among(&self.isolates, contents.isolate_of(tags))
                && is_among(&self.states, contents.state_of(tags))
                && is_among(&self.classes, contents.class_of(tags).or(Some(NATIVE_CLASS)))
                && self
                    .labels
                    .iter()
                    .all(|(key, _)| contents.labels_of(tags).any(|label| label.0 == key && is_allowed(label)))
        };
        (0..contents.tags.len() as u32).map(is_wanted).collect()
    }

    fn wanted_times(&self, contents: &Contents) -> Range<u64> {
        let moment = |elapsed: u64| contents.start.time_ns.saturating_add(elapsed);
        self.from_ns.filter(|&from| from > 0).map_or(0, moment)..self.to_ns.map_or(u64::MAX, moment)
    }

    pub(super) fn wanted_nodes(&self, profile: &Profile<'_>) -> Vec<bool> {
        let mut wanted = vec![true; profile.nodes.len()];
        for (test, must_pass) in [(&self.focus, true), (&self.ignore, false)] {
            let Some(test) = test else { continue };
            let passes: Vec<bool> = profile.functions.iter().map(|function| test(&function.name)).collect();
            let mut passed = vec![false; profile.nodes.len()];
            for (number, node) in (0..).zip(&profile.nodes).skip(1) {
                let here =
                    profile.location_of(number).calls.iter().any(|call| passes[call.function as usize]);
                passed[number as usize] = here || passed[node.parent as usize];
            }
            wanted.iter_mut().zip(passed).for_each(|(wanted, passed)| *wanted &= passed == must_pass);
        }
        wanted
    }
}
