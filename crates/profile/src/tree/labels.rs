//! What the nodes of a call tree stand for.

use rustc_hash::FxHashMap;

use crate::model::{Call, CodeKind, Location, Profile, Row};

/// What makes two frames the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grouping {
    Function,
    /// Functions of one name, whatever their module.
    Name,
    Line,
    Module,
    /// Functions, under a root for each thread.
    Thread,
    Process,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Label {
    pub name: String,
    pub module: String,
    pub file: String,
    pub line: u32,
    /// `None` for what is not code: a thread, a process, or the mark of a stack that is not whole.
    pub kind: Option<CodeKind>,
    pub pid: Option<u32>,
    pub tid: Option<u32>,
    /// Tells apart things that look alike, such as two builds of one library.
    identity: Option<u32>,
}

pub(super) struct Labeller<'a> {
    profile: &'a Profile<'a>,
    grouping: Grouping,
    pub labels: Vec<Label>,
    numbers: FxHashMap<Label, u32>,
    by_call: FxHashMap<Call, u32>,
}

impl Label {
    pub fn plain(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }
}

impl Grouping {
    /// Whether it sorts whole samples, and not frames.
    pub fn is_of_samples(self) -> bool {
        matches!(self, Self::Thread | Self::Process)
    }
}

impl<'a> Labeller<'a> {
    pub fn new(profile: &'a Profile<'a>, grouping: Grouping) -> Self {
        Self {
            profile,
            grouping,
            labels: Vec::new(),
            numbers: FxHashMap::default(),
            by_call: FxHashMap::default(),
        }
    }

    pub fn plain(&mut self, name: &str) -> u32 {
        self.intern(Label::plain(name))
    }

    fn intern(&mut self, label: Label) -> u32 {
        *self.numbers.entry(label).or_insert_with_key(|label| {
            self.labels.push(label.clone());
            self.labels.len() as u32 - 1
        })
    }

    /// A number that is the same for rows that go under one root.
    pub fn group_of(&self, row: &Row) -> u32 {
        match self.grouping {
            Grouping::Thread => row.thread,
            Grouping::Process => self.profile.contents.threads[row.thread as usize].process,
            _ => 0,
        }
    }

    pub fn root_of(&mut self, row: &Row) -> Option<u32> {
        let thread = &self.profile.contents.threads[row.thread as usize];
        let process = &self.profile.contents.processes[thread.process as usize];
        let (name, tid) = match self.grouping {
            Grouping::Thread => (thread.name.clone(), Some(thread.tid)),
            Grouping::Process => (process.name.clone(), None),
            _ => return None,
        };
        Some(self.intern(Label { name, pid: Some(process.pid), tid, ..Label::default() }))
    }

    /// Outermost first.
    pub fn of_location(&mut self, location: &Location) -> Vec<u32> {
        location.calls.iter().map(|&call| self.of_call(call)).collect()
    }

    fn of_call(&mut self, call: Call) -> u32 {
        let call = if self.grouping == Grouping::Line { call } else { Call { file: 0, line: 0, ..call } };
        if let Some(&number) = self.by_call.get(&call) {
            return number;
        }
        let (contents, function) = (self.profile.contents, &self.profile.functions[call.function as usize]);
        let (name, module) = (function.name.clone(), self.profile.module_name(function).to_owned());
        let code = Label { kind: Some(function.kind), identity: function.module, ..Label::default() };
        let number = self.intern(match self.grouping {
            Grouping::Name => Label { name, ..Label::default() },
            Grouping::Module => {
                let file = function.module.map(|module| contents.modules[module as usize].path.clone());
                Label { name: module, file: file.unwrap_or_default(), ..code }
            }
            _ => Label { name, module, file: contents.text(call.file).to_owned(), line: call.line, ..code },
        });
        self.by_call.insert(call, number);
        number
    }
}
