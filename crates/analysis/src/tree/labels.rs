//! A [`Label`] is what a node of a tree stands for, and a [`Grouping`] decides which frames share one.

use rustc_hash::FxHashMap;
use tickscope_text::{file_name, size};

use crate::model::{Call, CodeKind, Location, NATIVE_CLASS, Profile, Row};

/// The name of a process leaves out the middle of a longer chain of programs.
const MAX_PROGRAMS: usize = 6;

/// What makes two frames the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grouping<'a> {
    Function,
    /// Functions of one name, whatever their module.
    Name,
    Line,
    Module,
    /// Functions, under a root for each thread.
    Thread,
    /// A process with all the programs that it ran.
    Process,
    /// All the runs of programs of one name.
    Program,
    Isolate,
    State,
    /// What a thread waited in.
    Wait,
    /// This and the next are only for allocations.
    Class,
    Size,
    /// By the value of one key, or by all labels together.
    Label(Option<&'a str>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Label {
    pub name: String,
    pub module: String,
    pub file: String,
    pub line: u32,
    pub tiers: Vec<String>,
    /// `None` for what is not code: a thread, a process, or the mark of a stack that is not whole.
    pub kind: Option<CodeKind>,
    pub pid: Option<u32>,
    pub tid: Option<u32>,
    /// Tells apart things that look alike, such as two builds of one library.
    identity: Option<u64>,
}

/// Makes the labels of one grouping, and numbers them.
pub(super) struct Labeller<'a> {
    profile: &'a Profile<'a>,
    grouping: Grouping<'a>,
    pub labels: Vec<Label>,
    numbers: FxHashMap<Label, u32>,
    by_call: FxHashMap<Call<'a>, u32>,
    /// When grouping by process, the programs of each id in order.
    programs: FxHashMap<u32, Vec<&'a str>>,
}

impl Label {
    pub fn plain(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }

    /// Where its code is, briefly: a line or a module, and for guest code its tiers.
    pub fn place(&self) -> String {
        let place = match (file_name(&self.file), self.line) {
            ("", 0) => self.module.clone(),
            (file, 0) if self.kind != Some(CodeKind::Native) => file.to_owned(),
            (_, 0) => self.module.clone(),
            (file, line) => format!("{file}:{line}"),
        };
        let collected = (self.kind == Some(CodeKind::Collected)).then_some("collected");
        let marks: Vec<&str> = self.tiers.iter().map(String::as_str).chain(collected).collect();
        if marks.is_empty() { place } else { format!("{place} ({})", marks.join(", ")) }
    }
}

impl Grouping<'_> {
    /// Whether it sorts whole samples, and not frames.
    pub fn is_of_samples(self) -> bool {
        !matches!(self, Self::Function | Self::Name | Self::Line | Self::Module)
    }
}

impl<'a> Labeller<'a> {
    pub fn new(profile: &'a Profile<'a>, grouping: Grouping<'a>) -> Self {
        let mut programs = FxHashMap::<u32, Vec<&str>>::default();
        if grouping == Grouping::Process {
            for (number, process) in (0..).zip(&profile.contents.processes) {
                let (names, title) =
                    (programs.entry(process.pid).or_default(), profile.contents.title_of(number));
                if names.last() != Some(&title) {
                    names.push(title);
                }
                if names.len() > MAX_PROGRAMS {
                    names.splice(1..3, ["…"]);
                }
            }
        }
        Self {
            programs,
            profile,
            grouping,
            labels: Vec::new(),
            numbers: FxHashMap::default(),
            by_call: FxHashMap::default(),
        }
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
            Grouping::Process | Grouping::Program => {
                self.profile.contents.threads[row.thread as usize].process
            }
            Grouping::Isolate | Grouping::State | Grouping::Class | Grouping::Label(_) => row.tags,
            Grouping::Wait => row.wait as u32,
            Grouping::Size => row.size_bits.map_or(0, u32::from),
            _ => 0,
        }
    }

    /// The labels that stand above a row's stack: its group's, and the marker of a stack that is not whole.
    pub fn above(&mut self, row: &Row) -> impl Iterator<Item = u32> + use<> {
        let labels = [self.root_of(row), self.profile.marker(row).map(Label::plain)];
        labels.map(|label| Some(self.intern(label?))).into_iter().flatten()
    }

    fn root_of(&self, row: &Row) -> Option<Label> {
        let contents = self.profile.contents;
        let thread = &contents.threads[row.thread as usize];
        let process = &contents.processes[thread.process as usize];
        let label = match self.grouping {
            Grouping::Thread => {
                Label { pid: Some(process.pid), tid: Some(thread.tid), ..Label::plain(&thread.name) }
            }
            Grouping::Process => {
                Label { pid: Some(process.pid), ..Label::plain(&self.programs[&process.pid].join(" → ")) }
            }
            Grouping::Program => Label::plain(&process.name),
            Grouping::Isolate => Label::plain(contents.isolate_of(row.tags).unwrap_or("[no isolate]")),
            Grouping::State => Label::plain(contents.state_of(row.tags).unwrap_or("[no state]")),
            Grouping::Wait => Label::plain(row.wait.name()),
            Grouping::Class => Label::plain(contents.class_of(row.tags).unwrap_or(NATIVE_CLASS)),
            Grouping::Size => Label::plain(&match row.size_bits.unwrap_or(0).checked_sub(1) {
                None => size(0),
                Some(bits) => {
                    format!("{} to under {}", size(1 << bits), size((1_u64 << bits).saturating_mul(2)))
                }
            }),
            Grouping::Label(wanted) => {
                let text = contents.labels_text(row.tags, wanted);
                Label::plain(if text.is_empty() { "[no label]" } else { &text })
            }
            Grouping::Function | Grouping::Name | Grouping::Line | Grouping::Module => return None,
        };
        Some(label)
    }

    /// The labels of a location's calls, outermost first.
    pub fn of_location(&mut self, location: &Location<'a>) -> Vec<u32> {
        location.calls.iter().map(|&call| self.of_call(call)).collect()
    }

    fn of_call(&mut self, call: Call<'a>) -> u32 {
        let call = if self.grouping == Grouping::Line { call } else { Call { file: "", line: 0, ..call } };
        if let Some(&number) = self.by_call.get(&call) {
            return number;
        }
        let function = &self.profile.functions[call.function as usize];
        let name = function.name.clone();
        let module = self.profile.module_name(function).to_owned();
        let code =
            Label { kind: Some(function.kind), identity: function.module.map(u64::from), ..Label::default() };
        let label = match self.grouping {
            Grouping::Name => Label { name, ..Label::default() },
            Grouping::Module => {
                let file =
                    function.module.map(|module| self.profile.contents.modules[module as usize].path.clone());
                let kind =
                    Some(if function.kind == CodeKind::Collected { CodeKind::Guest } else { function.kind });
                Label { name: module, file: file.unwrap_or_default(), kind, ..code }
            }
            _ => {
                let file = if call.file.is_empty() { function.file } else { call.file }.to_owned();
                let tiers = function.tiers.iter().map(|&tier| tier.to_owned()).collect();
                Label { name, module, file, line: call.line, tiers, ..code }
            }
        };
        // No two functions have the same name, module and file, so a whole function's label is always new.
        let number = if matches!(self.grouping, Grouping::Name | Grouping::Module | Grouping::Line) {
            self.intern(label)
        } else {
            self.labels.push(label);
            self.labels.len() as u32 - 1
        };
        self.by_call.insert(call, number);
        number
    }
}
