//! The seam between sampling and the code that understands one interpreter.
//!
//! A reader has three jobs. It *detects* its interpreter in a binary, once. It *walks* the interpreter's frames at each
//! sample. And it *describes* a function, and finds a line, the first time that a sample meets them. That happens
//! during the sample, while the live frame keeps the function from being freed.

use core::ops::Range;

use crate::binary::Binary;
use crate::detection::{Detection, Version};
use crate::frames::{NativeFrame, NativeStack, RawFrame, RawFrames, Step, StepNotes};
use crate::function::Function;
use crate::labels::Labels;
use crate::layout::{Layout, Words};
use crate::memo::Memo;
use crate::text::Text;
use crate::thread::Thread;
use crate::waiting::{LockWait, SuspendedTask};

pub trait Reader: Sync {
    /// Returns `None` if this interpreter is not in the binary. It runs for every library as every process starts, so
    /// it begins by asking for a function's symbol.
    fn detect(&self, binary: &dyn Binary) -> Option<Detection>;

    /// Like [`Self::detect`], for a binary with no symbol of the interpreter's. Only the collector calls it.
    fn detect_stripped(&self, _binary: &dyn Binary) -> Option<Detection> {
        None
    }

    /// Our own binaries hold every text by which a reader knows an interpreter. This is a method so that the linker keeps
    /// its mark in exactly the binaries in which it keeps those texts.
    fn detect_stripped_unless_ours(&self, binary: &dyn Binary) -> Option<Detection> {
        let detection = self.detect_stripped(binary)?;
        if binary.find_text(b"Tickscope's readers of interpreters are here").is_some() {
            None
        } else {
            Some(detection)
        }
    }

    /// Pushes and places the thread's frames. A thread that runs no guest code has none.
    ///
    /// It returns `None` if the chain broke before its end, and the sample then marks the gap. A frame that is half built
    /// or half gone is no such break: the reader leaves it out, and goes on with its caller.
    fn walk(
        &self,
        target: &mut Target<'_>,
        native: NativeStack<'_>,
        frames: &mut RawFrames<'_>,
    ) -> Option<()>;

    /// Fills in `function`, which is empty. It returns `None` if the frame turns out to be no function's.
    fn describe(&self, target: &mut Target<'_>, frame: &RawFrame, function: &mut Function) -> Option<()>;

    /// The line that the frame is running, if it is known.
    fn line(&self, target: &mut Target<'_>, frame: &RawFrame) -> Option<u32>;

    /// The column in that line, from 1, for a runtime whose scripts can have source maps. It is asked just after the line.
    fn column(&self, _target: &mut Target<'_>, _frame: &RawFrame) -> Option<u32> {
        None
    }

    /// Pushes the functions that a [`RawFrame::COMPILED`] frame is running: those that were inlined, innermost first, and
    /// last the one that the code was compiled for. A stub has none. It returns `None` if they cannot be read.
    fn calls(&self, _target: &mut Target<'_>, _frame: &RawFrame, _calls: &mut RawFrames<'_>) -> Option<()> {
        Some(())
    }

    /// The step from a native frame that is in no module, if this interpreter generated its code. `is_leaf` says that the
    /// thread's registers are the frame's own.
    fn step(&self, _target: &mut Target<'_>, _frame: NativeFrame, _is_leaf: bool) -> Option<Step> {
        None
    }

    /// Like [`Self::step`], for a frame in the interpreter's own module whose unwind tables are missing or wrong, as they
    /// can be in assembly.
    fn step_in_module(&self, _target: &mut Target<'_>, _frame: NativeFrame) -> Option<Step> {
        None
    }

    /// Adds the labels of the work that the thread is doing. It is asked at each sample in which this reader took a step.
    fn labels(&self, _target: &mut Target<'_>, _labels: &mut Labels) -> Option<()> {
        None
    }

    /// The name that the program has given the thread, if the interpreter does not pass it on to the kernel in full.
    /// It is asked now and then, after a walk that found frames or a state.
    fn thread_name(&self, _target: &mut Target<'_>, _name: &mut Text<128>) -> Option<()> {
        None
    }

    /// For a thread that sleeps on the futex at this address: the runtime's lock that it waits for, if that is known.
    fn lock(&self, _target: &mut Target<'_>, _futex: u64) -> Option<LockWait> {
        None
    }

    /// Visits a handle for each of the process's tasks, while its threads run on. It returns `None` if this thread leads
    /// to no list, or the list changed under the reading.
    fn list_tasks(&self, _target: &mut Target<'_>, _visit: &mut dyn FnMut(u64)) -> Option<()> {
        None
    }

    /// The task with this handle, if it is suspended. [`Self::walk`] reads its frames from a [`Thread::suspended_task`].
    fn suspended_task(&self, _target: &mut Target<'_>, _handle: u64) -> Option<SuspendedTask> {
        None
    }
}

/// Words that a reader keeps from one sample to the next, to spare it a search. They begin as zeros, and the last
/// sample may have been of another thread, so they have to be checked.
pub type Notes = [u64; 16];

/// Words that a reader works out once from the running process, because no file can tell them. They begin as zeros.
pub type Tables = [u64; 256];

/// One interpreter on one thread, for the length of one sample.
pub struct Target<'a> {
    pub thread: &'a dyn Thread,
    pub version: Version,
    /// The code of the module that holds the interpreter.
    pub code: Range<u64>,
    pub notes: &'a mut Notes,
    pub tables: &'a mut Tables,
    pub memo: &'a mut Memo,
    pub words: &'a Words,
}

impl Target<'_> {
    #[inline]
    pub fn layout<L: Layout>(&self) -> L {
        L::from_words(self.words)
    }

    /// The notes of this interpreter's step from the frame, if it took one.
    #[inline]
    pub fn step_notes(&self, frame: &NativeFrame) -> Option<StepNotes> {
        if frame.is_generated && frame.stepped_by == self.code.start { Some(frame.notes) } else { None }
    }
}
