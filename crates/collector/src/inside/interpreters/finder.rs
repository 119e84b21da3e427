//! Finding interpreters in the files that a process has loaded, and offering them to its agent.
//!
//! The agent finds only those that came with the program and export their symbols. This finds those that were loaded
//! later, and those that a host has linked in.

use std::ops::Range;

use rustc_hash::FxHashSet;
use tickscope_guests::{Interpreter, Language, Refusal};
use tickscope_recorder::InterpreterInfo;
use tickscope_runtimes::FileBinary;
use tickscope_symbols::{FileLookup, FileVersion, ModuleFile};
use tickscope_wire::Arena;
use tickscope_wire::event::Load;

const MAX_REMEMBERED: usize = 4096;

/// The files that have no interpreter, so that each is searched once however many processes load it.
#[derive(Default)]
pub struct Finder {
    without_interpreter: FxHashSet<FileVersion>,
}

/// A module of a process.
struct Module {
    loaded_ns: u64,
    code: Range<u64>,
    bias: u64,
    file: ModuleFile,
}

#[derive(Default)]
pub struct ProcessInterpreters {
    /// The modules that have been announced since the last search.
    unsearched: Vec<Module>,
    /// Those that the agent has met.
    met: Vec<Interpreter>,
    /// The first Go that was found, whose heap is read from outside.
    pub go: Option<Interpreter>,
    /// Each with the time at which its module was announced.
    offered: Vec<(Interpreter, u64)>,
    has_changed: bool,
}

impl ProcessInterpreters {
    pub fn note_load(&mut self, load: &Load<Vec<u8>>, file: Option<&ModuleFile>) {
        let code = load.start..load.end;
        self.forget_code(code.clone(), load.time_ns);
        if let Some(file) = file {
            self.unsearched.push(Module {
                loaded_ns: load.time_ns,
                code,
                bias: load.bias,
                file: file.clone(),
            });
        }
    }

    /// These addresses no longer hold the module that they did before this time. Lanes are read one after another, so
    /// its successor may have been announced already.
    pub fn forget_code(&mut self, addresses: Range<u64>, time_ns: u64) {
        let is_apart = |code: &Range<u64>| code.end <= addresses.start || addresses.end <= code.start;
        let count = self.offered.len();
        self.offered.retain(|(interpreter, loaded_ns)| *loaded_ns > time_ns || is_apart(&interpreter.code));
        self.has_changed |= self.offered.len() != count;
        self.unsearched.retain(|module| module.loaded_ns > time_ns || is_apart(&module.code));
        self.met.retain(|interpreter| is_apart(&interpreter.code));
    }

    /// Has the agent define its functions anew, which it does whenever the offers are set.
    pub fn ask_for_names_again(&mut self) {
        self.has_changed = true;
    }

    /// Returns what the recording is to say of the interpreter, unless another lane has met it already.
    pub fn meet(&mut self, interpreter: Interpreter) -> Option<InterpreterInfo> {
        if self.met.contains(&interpreter) || self.met.len() >= MAX_REMEMBERED {
            return None;
        }
        let info = InterpreterInfo {
            address: interpreter.code.start,
            name: interpreter.language.name().into(),
            version: interpreter.version.to_string(),
            refusal: interpreter.layout.err().map_or("", Refusal::reason).into(),
        };
        note_go(&mut self.go, &interpreter);
        self.met.push(interpreter);
        Some(info)
    }

    /// The modules that hold the interpreters whose frames are being read.
    pub fn read_modules(&self) -> impl Iterator<Item = Range<u64>> {
        let read = self.met.iter().filter(|interpreter| interpreter.layout.is_ok());
        read.map(|interpreter| interpreter.code.clone())
    }

    /// Call it after a read of the arena, by when the agent has said which of the new modules it knows.
    pub fn search(&mut self, finder: &mut Finder, arena: Arena<'_>) {
        for module in self.unsearched.drain(..) {
            let is_known = self.met.iter().any(|interpreter| interpreter.code.contains(&module.code.start));
            if is_known || finder.without_interpreter.contains(&module.file.version()) {
                continue;
            }
            let count = self.offered.len();
            if let Some(lookup) = FileLookup::new(&module.file) {
                let binary =
                    FileBinary { lookup, code: module.code.clone(), bias: module.bias, program: None };
                Interpreter::detect(&binary, true, |found| {
                    note_go(&mut self.go, &found);
                    self.offered.push((found, module.loaded_ns));
                });
            }
            if self.offered.len() > count {
                self.has_changed = true;
            } else if finder.without_interpreter.len() < MAX_REMEMBERED {
                finder.without_interpreter.insert(module.file.version());
            }
        }
        if std::mem::take(&mut self.has_changed)
            && let Some(offers) = arena.offers()
        {
            offers.set(self.offered.iter().map(|(interpreter, _)| interpreter.to_words()));
        }
    }
}

fn note_go(first: &mut Option<Interpreter>, interpreter: &Interpreter) {
    if interpreter.language == Language::Go && first.is_none() {
        *first = Some(interpreter.clone());
    }
}
