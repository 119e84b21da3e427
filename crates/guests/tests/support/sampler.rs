//! Taking a series of samples as a lane does, and naming their frames as the collector does.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::rc::Rc;

use tickscope_guests::{
    Capture, Definitions, Function, Interpreter, Language, MAX_INTERPRETERS, NativeFrame, Placed, RawFrame,
    State, Thread, Workspace, label_pairs,
};
use tickscope_unwind::{Follower, Walk};
use tickscope_wire::event::{Frame, Site, SiteCall, WalkEnd};

use super::watched::{Asked, Watched};

/// The depth limit that recordings have by default.
pub const DEPTH_LIMIT: usize = 1024;

#[derive(Debug, PartialEq)]
pub struct GuestFunction {
    pub name: String,
    pub file: String,
    pub first_line: u32,
    pub first_column: u32,
    pub has_partial_name: bool,
    pub map_url: String,
    /// Only machine code has one.
    pub tier: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum StackFrame {
    Native(u64),
    Guest(Rc<GuestFunction>, Place),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Place {
    pub line: u32,
    pub column: u32,
    /// The tier of the machine code, or `inlined`. It is empty in an interpreter.
    pub tier: String,
}

impl StackFrame {
    pub fn is_guest(&self) -> bool {
        matches!(self, Self::Guest(..))
    }

    /// Whether it stands in for frames that could not be read.
    pub fn is_gap(&self) -> bool {
        matches!(self, Self::Guest(function, _) if function.name.starts_with("[unreadable "))
    }
}

impl fmt::Display for StackFrame {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (function, Place { line, column, tier }) = match self {
            Self::Native(address) => return write!(out, "{address:#x}"),
            Self::Guest(function, place) => (function, place),
        };
        write!(out, "{}", function.name)?;
        if *column != 0 {
            write!(out, " ({}:{line}:{column})", function.file)?;
        } else if *line != 0 || !function.file.is_empty() {
            write!(out, " ({}:{line})", function.file)?;
        }
        if tier.is_empty() { Ok(()) } else { write!(out, " [{tier}]") }
    }
}

pub struct Sample {
    /// Leaf first.
    pub frames: Vec<StackFrame>,
    /// How many words those took. Inlined calls share one.
    #[allow(dead_code, reason = "`examples/inspect` does not use it")]
    pub words: usize,
    pub end: WalkEnd,
    pub state: Option<State>,
    pub thread_name: Option<String>,
    /// Each as `key=value`, in order.
    pub labels: Vec<String>,
    pub asked: Asked,
    /// How many of the reads were for the stack. The rest were for the thread's name, which a lane seldom asks for.
    pub stack_reads: usize,
}

impl Sample {
    /// The sample as the lines of a snapshot's `expect`, root first.
    pub fn describe(&self, symbol_of: impl Fn(u64) -> String) -> Vec<String> {
        let mut lines = vec![format!("end {:?}", self.end)];
        if let Some(name) = &self.thread_name {
            lines.push(format!("thread {name}"));
        }
        lines.extend(self.state.map(|state| format!("state {state:?}")));
        lines.extend(self.labels.iter().map(|label| format!("label {label}")));
        for frame in self.frames.iter().rev() {
            lines.push(match frame {
                StackFrame::Native(address) => format!("native {}", symbol_of(*address)),
                StackFrame::Guest(function, _) => {
                    let mut line = format!("guest  {frame}, first line {}", function.first_line);
                    if function.first_column != 0 {
                        line += &format!(":{}", function.first_column);
                    }
                    if function.has_partial_name {
                        line += ", partial name";
                    }
                    if !function.map_url.is_empty() {
                        line += &format!(", map {}", function.map_url);
                    }
                    line
                }
            });
        }
        lines
    }
}

pub fn describe_interpreter(interpreter: &Interpreter) -> String {
    let name = format!("interpreter {} {}", interpreter.language.name(), interpreter.version);
    match interpreter.layout {
        Ok(_) => name.trim_end().into(),
        Err(refusal) => format!("{}, refused: {refusal:?}", name.trim_end()),
    }
}

/// The bytes as text that fits on one line.
fn printable(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).replace(char::is_control, "\u{fffd}")
}

enum Defined {
    Function(Rc<GuestFunction>),
    /// Leaf first.
    Site(Vec<StackFrame>),
}

#[derive(Default)]
struct Functions(HashMap<u32, Defined>);

impl Functions {
    fn function(&self, number: u32) -> Rc<GuestFunction> {
        let Defined::Function(function) = &self.0[&number] else { panic!("{number} is no function") };
        function.clone()
    }

    fn frames(&self, word: Frame) -> Vec<StackFrame> {
        let Some((number, line)) = word.as_lane_function() else {
            return vec![StackFrame::Native(word.address())];
        };
        match &self.0[&number] {
            Defined::Function(function) => {
                vec![StackFrame::Guest(function.clone(), Place { line, ..Place::default() })]
            }
            Defined::Site(frames) => frames.clone(),
        }
    }
}

impl Definitions for Functions {
    fn define(&mut self, number: u32, _: u64, _: Language, function: &Function) -> Option<()> {
        let function = GuestFunction {
            name: printable(function.name.as_bytes()),
            file: printable(function.file.as_bytes()),
            first_line: function.first_line,
            first_column: function.first_column,
            has_partial_name: function.has_partial_name,
            map_url: printable(function.script.map_url.as_bytes()),
            tier: printable(function.tier.as_bytes()),
        };
        self.0.insert(number, Defined::Function(Rc::new(function)));
        Some(())
    }

    fn define_site(&mut self, site: Site<&[SiteCall]>) -> Option<()> {
        let code = site.code.map(|code| self.function(code));
        let tier = code.as_ref().map_or("", |code| &code.tier);
        let mut frames = Vec::new();
        for (index, &SiteCall { function, line, column }) in site.calls.iter().enumerate() {
            let tier = if index + 1 < site.calls.len() { "inlined" } else { tier };
            frames
                .push(StackFrame::Guest(self.function(function), Place { line, column, tier: tier.into() }));
        }
        if let Some(stub) = &code
            && frames.is_empty()
        {
            frames.push(StackFrame::Guest(stub.clone(), Place { tier: tier.into(), ..Place::default() }));
        }
        self.0.insert(site.number, Defined::Site(frames));
        Some(())
    }
}

/// A workspace is too large for the stack of a test's thread.
fn new_workspace() -> Box<Workspace> {
    // SAFETY: all zeros is a valid workspace, and the memory is allocated as a box's is.
    unsafe { Box::from_raw(std::alloc::alloc_zeroed(std::alloc::Layout::new::<Workspace>()).cast()) }
}

pub struct Sampler {
    pub workspace: Box<Workspace>,
    functions: Functions,
    native: Vec<NativeFrame>,
    raw: Vec<(RawFrame, usize)>,
    placed: Vec<Placed>,
    words: Vec<u64>,
}

impl Sampler {
    pub fn new(depth_limit: usize) -> Self {
        Self {
            workspace: new_workspace(),
            functions: Functions::default(),
            native: vec![NativeFrame::default(); depth_limit],
            raw: vec![(RawFrame::default(), 0); depth_limit],
            placed: vec![Placed::default(); depth_limit],
            words: vec![0; depth_limit],
        }
    }

    /// Sets these words of the readers' tables, by their index among all.
    pub fn set_tables(&mut self, words: &BTreeMap<usize, u64>) {
        for (&index, &word) in words {
            self.workspace.tables_mut().as_flattened_mut()[index] = word;
        }
    }

    /// `walk` makes the native walk: it shows each frame to the follower, and writes the sample's words.
    pub fn sample(
        &mut self,
        interpreters: &[Interpreter],
        thread: &dyn Thread,
        walk: impl FnOnce(&mut dyn Follower, &mut [u64]) -> Walk,
    ) -> Sample {
        let interpreters: [_; MAX_INTERPRETERS] =
            std::array::from_fn(|index| interpreters.get(index).cloned());
        let thread = Watched { thread, asked: Default::default() };
        let Self { workspace, functions, native, raw, placed, words } = self;
        let mut capture = Capture::new(&interpreters, &thread, workspace, native, raw, placed);
        let walk = walk(&mut capture, words);
        let walk = capture.finish(walk, words, functions).expect("there is room for every function");
        let pairs = label_pairs(capture.labels().unwrap_or_default());
        let mut labels =
            Vec::from_iter(pairs.map(|(key, value)| format!("{}={}", printable(key), printable(value))));
        labels.sort();
        let stack_reads = thread.asked.borrow().reads.len();
        let thread_name = capture.thread_name().map(|name| printable(name.as_bytes()));

        let frames = words[..walk.depth].iter().flat_map(|&word| functions.frames(Frame(word))).collect();
        let (state, asked) = (capture.state(), thread.asked.take());
        Sample { frames, words: walk.depth, end: walk.end, state, thread_name, labels, asked, stack_reads }
    }
}
