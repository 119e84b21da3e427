//! The reader for CRuby 3.1 to 4.0.
//!
//! ```text
//! thread-local storage ► execution context ┬► control frames ┬► iseq ► body ► label, path, line table
//!                        (one for each     │  (an array)     └► environment ► method entry ► owner, definition
//!                         fiber)           └► tags, on the native stack
//! ```
//!
//! An *iseq* is a compiled method, block or file. A *tag* is a `setjmp` buffer, and each call of `vm_exec` has one. That
//! call runs the control frames up to one that is flagged FINISH, so the tags say where those go among the native frames.
//!
//! Limits:
//! - Compiled code stores its position only before a call, so the innermost frame has no line while it runs.
//! - A fiber's stack ends at the fiber's own block, as its backtrace does.
//! - Compaction makes pages of objects unreadable for a while. A frame whose method is on one is marked as a gap.
//!
//! Ruby's source has the structures in `vm_core.h`, `method.h`, `iseq.h`, `shape.h` and `internal/class.h`. Frames are
//! pushed in `vm_insnhelper.c`, run in `vm.c` and named in `vm_backtrace.c`. Lines are in `iseq.c`, symbols in `symbol.c`,
//! fibers in `cont.c`, and YJIT's native frame in `yjit/src/codegen.rs`.

mod classes;
mod context;
mod control;
mod functions;
mod gvl;
mod iseq;
mod objects;
mod offsets;
mod position;
mod symbols;
mod tags;
mod vm;
mod walk;
mod yjit;

use tickscope_reader::{
    Binary, Detection, Fields, Function, LockWait, NativeFrame, NativeStack, RawFrame, RawFrames, Reader,
    Refusal, Step, Target, Text, Version,
};

use context::Context;
use offsets::Offsets;
use vm::{RubyLayout, Vm};

pub struct Ruby;

impl Reader for Ruby {
    fn detect(&self, binary: &dyn Binary) -> Option<Detection> {
        binary.symbol(c"ruby_init")?;
        let mut text = Text::<16>::default();
        text.push_c_string(binary, binary.symbol(c"ruby_version")?.address)?;
        let version = Version::parse(text.as_bytes())?;
        Some(Detection::new(version, layout(binary, version)))
    }

    fn walk(
        &self,
        target: &mut Target<'_>,
        native: NativeStack<'_>,
        frames: &mut RawFrames<'_>,
    ) -> Option<()> {
        let vm = Vm::new(target)?;
        symbols::Symbols::retry_after_failure(&vm, target.notes);
        match Context::running(&vm, target.notes, native) {
            Some(context) => walk::walk(&vm, &context, native, frames),
            None => Some(()),
        }
    }

    fn describe(&self, target: &mut Target<'_>, frame: &RawFrame, function: &mut Function) -> Option<()> {
        functions::describe(&Vm::new(target)?, target.notes, frame, function)
    }

    fn line(&self, target: &mut Target<'_>, frame: &RawFrame) -> Option<u32> {
        functions::line(&Vm::new(target)?, frame)
    }

    fn step(&self, target: &mut Target<'_>, frame: NativeFrame, is_leaf: bool) -> Option<Step> {
        yjit::step(&Vm::new(target)?, target.notes, frame, is_leaf).map(Step::hidden)
    }

    fn lock(&self, target: &mut Target<'_>, _futex: u64) -> Option<LockWait> {
        let vm = Vm::new(target)?;
        gvl::find(&vm, Context::current(&vm, target.notes)?.thread)
    }

    fn thread_name(&self, target: &mut Target<'_>, name: &mut Text<128>) -> Option<()> {
        let vm = Vm::new(target)?;
        Context::current(&vm, target.notes)?.thread_name(&vm)?.push_to(&vm, name)
    }
}

fn layout(binary: &dyn Binary, version: Version) -> Result<RubyLayout, Refusal> {
    let address = |name| binary.symbol(name).map(|symbol| symbol.address);
    let patch_level = address(c"ruby_patchlevel").ok_or(Refusal::MissingSymbol)?;
    // Previews and builds of the main branch have the patch level -1, and the version of the release to come.
    if Offsets::of(version).is_none() || binary.u32_at(patch_level, 0) == Some(u32::MAX) {
        return Err(Refusal::UnknownVersion);
    }
    Ok(RubyLayout {
        tls_search_start: address(c"ruby_current_ec").unwrap_or(0),
        data_landmark: address(c"OnigDefaultSyntax").ok_or(Refusal::MissingSymbol)?,
        current_vm: address(c"ruby_current_vm_ptr").unwrap_or(0),
    })
}
