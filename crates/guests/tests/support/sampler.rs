//! Taking a series of samples as a lane does, and naming their frames as the collector does.

use std::collections::HashMap;
use std::fmt;
use std::rc::Rc;

use tickscope_guests::{
    Capture, Definitions, Function, Interpreter, Language, MAX_INTERPRETERS, NativeFrame, Placed, RawFrame,
    Thread, Workspace,
};
use tickscope_unwind::{Follower, Walk};
use tickscope_wire::event::{Frame, WalkEnd};

use super::watched::{Asked, Watched};

/// The depth limit that recordings have by default.
pub const DEPTH_LIMIT: usize = 1024;

#[derive(Debug, PartialEq)]
pub struct GuestFunction {
    pub name: String,
    pub file: String,
    pub first_line: u32,
    pub has_partial_name: bool,
}

#[derive(Debug, PartialEq)]
pub enum StackFrame {
    Native(u64),
    Guest(Rc<GuestFunction>, u32),
}

impl StackFrame {
    pub fn is_guest(&self) -> bool {
        matches!(self, Self::Guest(..))
    }

    /// Whether it stands in for frames that could not be read.
    pub fn is_gap(&self) -> bool {
        matches!(self, Self::Guest(function, 0) if function.name.starts_with("[unreadable "))
    }
}

impl fmt::Display for StackFrame {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Native(address) => write!(out, "{address:#x}"),
            Self::Guest(function, 0) if function.file.is_empty() => write!(out, "{}", function.name),
            Self::Guest(function, line) => write!(out, "{} ({}:{line})", function.name, function.file),
        }
    }
}

pub struct Sample {
    /// Leaf first.
    pub frames: Vec<StackFrame>,
    pub end: WalkEnd,
    pub thread_name: Option<String>,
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
        for frame in self.frames.iter().rev() {
            lines.push(match frame {
                StackFrame::Native(address) => format!("native {}", symbol_of(*address)),
                StackFrame::Guest(function, _) => {
                    let partial = if function.has_partial_name { ", partial name" } else { "" };
                    format!("guest  {frame}, first line {}{partial}", function.first_line)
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

#[derive(Default)]
struct Functions(HashMap<u32, Rc<GuestFunction>>);

impl Definitions for Functions {
    fn define(&mut self, number: u32, _: Language, function: &Function) -> Option<()> {
        let function = GuestFunction {
            name: printable(function.name.as_bytes()),
            file: printable(function.file.as_bytes()),
            first_line: function.first_line,
            has_partial_name: function.has_partial_name,
        };
        self.0.insert(number, Rc::new(function));
        Some(())
    }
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
            workspace: Box::default(),
            functions: Functions::default(),
            native: vec![NativeFrame::default(); depth_limit],
            raw: vec![(RawFrame::default(), 0); depth_limit],
            placed: vec![Placed::default(); depth_limit],
            words: vec![0; depth_limit],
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
        let stack_reads = thread.asked.borrow().reads.len();
        let thread_name = capture.thread_name().map(|name| printable(name.as_bytes()));

        let name = |&word: &u64| match Frame(word).as_lane_function() {
            Some((number, line)) => StackFrame::Guest(functions.0[&number].clone(), line),
            None => StackFrame::Native(Frame(word).address()),
        };
        let frames = words[..walk.depth].iter().map(name).collect();
        Sample { frames, end: walk.end, thread_name, asked: thread.asked.take(), stack_reads }
    }
}
