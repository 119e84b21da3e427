//! Perl 5.30 to 5.44, with or without threads.
//!
//! ```text
//! pthread key PL_thr_key ► interpreter (globals, in a build without threads)
//!   ├► PL_curcop, PL_op      the statement (COP) and the op that are running
//!   ├► PL_top_env            a chain of JMPENVs, which lie in native frames
//!   └► PL_curstackinfo ► si_prev ► ...
//!        └► si_cxstack[0..=si_cxix]    contexts: subs, evals, loops and blocks
//!             ├► blk_oldcop, retop     where the caller is
//!             └► cv ► glob ► name, and the stash with the package's name
//!                  └► root op ► first statement ► file and line
//! ```
//!
//! Subs, formats, string evals, loaded files and the main program are frames. An `eval` block, a sort block and a
//! `defer` block are part of the sub that holds them. A sub that is written in C pushes no context, so it appears only
//! as its native function.
//!
//! One interpreter is read for each thread: the one that the thread entered first. A build with `MULTIPLICITY` but no
//! threads is refused, as are development releases.
//!
//! In Perl's source, `cop.h` has the contexts and `inline.h` the order in which they are pushed and popped.
//! `intrpvar.h` has the interpreter, `op.h` the ops and their slabs, and `sv.h`, `gv.h` and `hv.h` the values.
//! `doeval_compile` in `pp_ctl.c` takes an eval through its states.

mod contexts;
mod detect;
mod entries;
mod functions;
mod interpreter;
mod lines;
mod offsets;
mod ops;
mod placing;
mod values;
mod walk;

use tickscope_reader::{Binary, Detection, Function, NativeStack, RawFrame, RawFrames, Reader, Target};

use values::Heap;

pub struct Perl;

impl Reader for Perl {
    fn detect(&self, binary: &dyn Binary) -> Option<Detection> {
        detect::detect(binary)
    }

    fn walk(
        &self,
        target: &mut Target<'_>,
        native: NativeStack<'_>,
        frames: &mut RawFrames<'_>,
    ) -> Option<()> {
        let heap = Heap::new(target)?;
        match interpreter::find(&heap, native, target.notes) {
            Some(interpreter) => walk::walk(&heap, &interpreter, native, frames),
            None if entries::runs_perl(&heap.layout, native) => None,
            None => Some(()),
        }
    }

    fn describe(&self, target: &mut Target<'_>, frame: &RawFrame, function: &mut Function) -> Option<()> {
        functions::describe(&Heap::new(target)?, frame, function)
    }

    fn line(&self, target: &mut Target<'_>, frame: &RawFrame) -> Option<u32> {
        functions::line(&Heap::new(target)?, frame)
    }
}
