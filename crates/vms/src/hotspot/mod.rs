//! HotSpot, the JVM of OpenJDK 8 to 25, on x86-64.
//!
//! `libjvm.so` exports tables of its own offsets (`tables.rs`). They lead to the code cache, where a map of segments gives
//! the blob of code for any address (`code_cache.rs`). All Java frames are on the native stack, so the work is in the step
//! from each frame to its caller (`step.rs`). There are no frame pointers or unwind tables. A compiled frame has a fixed
//! size, and an interpreted one is at `rbp`. Wherever that may not hold, `lookahead.rs` follows the instructions to the
//! code's way out.
//!
//! The path to a name is `Method` → `ConstMethod` → `ConstantPool` → `InstanceKlass` → `Symbol` (`methods.rs`). An
//! interpreted frame holds its `Method`, and an `nmethod` has those that were inlined at each place (`nmethods.rs`).
//!
//! Threads' names (`threads.rs`) and the frozen frames of virtual threads (`continuations.rs`) are in Java's heap
//! (`objects.rs`).
//!
//! Limits:
//! - Code that was compiled without `DebugNonSafepoints` has scopes only at calls and safepoints.
//! - While the interpreter calls C without saving its place, as for a barrier of the collector, its line is that of its
//!   last call.
//! - A few dozen instructions of each deoptimisation have no caller that can be found.
//!
//! The headers of the files name their sources, which are under `src/hotspot` in OpenJDK.

mod classes;
mod code_cache;
mod compiled;
mod continuations;
mod detect;
mod exits;
mod flags;
mod interpreted;
mod java_thread;
mod jvm;
mod locks;
mod lookahead;
mod methods;
mod nmethods;
mod objects;
mod step;
mod stream;
mod stub_frames;
mod stubs;
mod tables;
mod threads;
mod walk;
mod zgc;

use tickscope_reader::{
    Binary, Detection, Function, LockWait, NativeFrame, NativeStack, RawFrame, RawFrames, Reader, Step,
    Target, Text,
};

use self::flags::Flag;
use self::jvm::Jvm;
use self::lookahead::register_of;
use self::methods::{METHOD, Method};
use self::nmethods::NMETHOD;
use crate::instructions::RSP;

pub struct HotSpot;

impl HotSpot {
    /// The flag that has the compilers note the method and line of every instruction, in a JVM of this process.
    pub fn debug_non_safepoints(library: &dyn Binary) -> Option<Flag> {
        flags::debug_non_safepoints(library)
    }
}

impl Reader for HotSpot {
    fn detect(&self, binary: &dyn Binary) -> Option<Detection> {
        detect::detect(binary)
    }

    fn step(&self, target: &mut Target<'_>, frame: NativeFrame, is_leaf: bool) -> Option<Step> {
        step::step(&mut Jvm::new(target)?, &frame, is_leaf)
    }

    fn walk(
        &self,
        target: &mut Target<'_>,
        native: NativeStack<'_>,
        frames: &mut RawFrames<'_>,
    ) -> Option<()> {
        walk::walk(target, native, frames)
    }

    fn describe(&self, target: &mut Target<'_>, frame: &RawFrame, function: &mut Function) -> Option<()> {
        let jvm = &Jvm::new(target)?;
        match frame.kind {
            METHOD => Method::at(jvm, frame.code)?.describe(jvm, function),
            NMETHOD => nmethods::describe(jvm, frame.code, function),
            _ => stubs::describe(jvm, frame, function),
        }
    }

    fn line(&self, _target: &mut Target<'_>, frame: &RawFrame) -> Option<u32> {
        Some(frame.position as u32)
    }

    fn calls(&self, target: &mut Target<'_>, frame: &RawFrame, calls: &mut RawFrames<'_>) -> Option<()> {
        if frame.kind == NMETHOD {
            nmethods::calls(&Jvm::new(target)?, frame.code, frame.position, calls)?;
        }
        Some(())
    }

    fn lock(&self, target: &mut Target<'_>, _futex: u64) -> Option<LockWait> {
        let (sp, exports) = (register_of(target.thread, RSP)?, target.layout());
        locks::find(&mut Jvm::new(target)?, exports, sp)
    }

    fn thread_name(&self, target: &mut Target<'_>, name: &mut Text<128>) -> Option<()> {
        let sp = register_of(target.thread, RSP)?;
        threads::name(&mut Jvm::new(target)?, sp, name)
    }
}
