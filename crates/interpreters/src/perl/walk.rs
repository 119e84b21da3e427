//! Turning an interpreter's contexts into frames, and leaving out those that are half built or half gone.

use tickscope_reader::{Fields, NativeStack, RawFrame, RawFrames};

use super::contexts::{Context, Contexts, Kind};
use super::entries::{Entries, EntryKind, Role, outermost};
use super::functions::{self, Unit};
use super::interpreter::Interpreter;
use super::lines::Position;
use super::placing::Pairing;
use super::values::{Code, Heap};

/// No program has this many loops and blocks open in one sub.
const MAX_STEPS_BETWEEN_FRAMES: u32 = 256;

pub fn walk(
    heap: &Heap<'_>,
    interpreter: &Interpreter,
    native: NativeStack<'_>,
    frames: &mut RawFrames<'_>,
) -> Option<()> {
    let layout = &heap.layout;
    let variable = |offset| heap.memory.u64_at(interpreter.address, offset);
    let position =
        Position { statement: variable(layout.curcop)?, op: variable(layout.op)?, is_return: false };
    let main_root = variable(layout.main_root)?;
    let running_main = functions::of_running(heap, Unit::Main, main_root, position);
    let mut walker = Walker {
        heap,
        position,
        eval_root: variable(layout.eval_root)?,
        compiling: Some(interpreter.address.checked_add(layout.compiling)?),
        callee: None,
        salt: running_main.map_or(0, |frame| frame.check),
        is_clone: layout.has_threads()
            && heap.memory.read_u64(layout.first_interpreter)? != interpreter.address,
    };

    let mut contexts = Contexts::new(heap, variable(layout.curstackinfo)?);
    let entries = Entries::new(heap, native, interpreter.top_env);
    let mut pairing = Pairing::new(entries, contexts.clone(), interpreter.is_partly_seen);
    let mut steps_left = MAX_STEPS_BETWEEN_FRAMES;
    let mut is_called_from_c = false;
    while !contexts.is_done() {
        steps_left = steps_left.checked_sub(1)?;
        let context = contexts.step()?;
        if context.kind == Kind::Other {
            continue;
        }
        let entry_kind = context.entry_kind();
        let entry = entry_kind.and_then(|kind| pairing.take(kind, &context));
        if entry_kind == Some(EntryKind::Inline) && entry.is_none() {
            walker.leave_out(&context);
        } else if let Some(frame) = walker.frame(&context, frames.is_empty()) {
            frames.push(frame)?;
            steps_left = MAX_STEPS_BETWEEN_FRAMES;
        }
        if let Some(index) = entry {
            frames.place(index);
        }
        // The main program opens a block first, so anything else at the bottom was called by C.
        is_called_from_c = contexts.is_done();
    }

    let main_cv = variable(layout.main_cv)?;
    let top_level = outermost(layout, native, &[Role::Run, Role::Parse]);
    let is_unseen = interpreter.is_partly_seen && !is_called_from_c;
    if main_cv != 0 && (top_level.is_some() || is_unseen) {
        let code = heap.code(main_cv)?;
        // Each coroutine of the Coro module has contexts of its own, and calls `perl_run` on a native stack of its own.
        let frame = if code.depth > 0 && !is_called_from_c {
            functions::of_running(heap, Unit::Main, main_root, walker.position)
        } else if main_root == 0 || code.has(Code::SLABBED) {
            walker.compiling_frame(Unit::Main)
        } else {
            None
        };
        if let Some(frame) = frame {
            frames.push(frame)?;
        }
    }
    if let Some(index) = pairing.main.or(top_level) {
        frames.place(index);
    }
    Some(())
}

/// What the walk carries from each frame to its caller.
struct Walker<'a> {
    heap: &'a Heap<'a>,
    /// Where the next frame is.
    position: Position,
    /// The root of the next string eval or file.
    eval_root: u64,
    /// `PL_compiling`, which has the compiler's file and line. It is `None` once a unit has been passed, whose they are.
    compiling: Option<u64>,
    /// The last frame's code, if that was a sub.
    callee: Option<Code>,
    /// Tells this interpreter from an earlier one that had the same addresses and ran another program.
    salt: u64,
    /// It is not the process's first interpreter.
    is_clone: bool,
}

impl Walker<'_> {
    /// The frame of a context, if it has one.
    fn frame(&mut self, context: &Context, is_innermost: bool) -> Option<RawFrame> {
        let frame = match context.kind {
            Kind::Sub | Kind::Multicall | Kind::Format => self.sub_frame(context, is_innermost),
            Kind::EvalString => self.unit_frame(Unit::Eval, context, is_innermost),
            Kind::File => self.unit_frame(Unit::File, context, is_innermost),
            Kind::EvalBlock => {
                // C code that catches errors puts an op of its own in the root's place.
                let root = self.heap.op(self.eval_root);
                if root.is_some_and(|root| root.opcode() != self.heap.offsets.opcodes.leaveeval)
                    && context.return_op == 0
                {
                    self.eval_root = context.outer_eval_root;
                }
                return None;
            }
            Kind::InlineBlock | Kind::Other => return None,
        };
        if frame.is_some() {
            self.position =
                Position { statement: context.caller_statement, op: context.return_op, is_return: true };
        } else {
            self.leave_out(context);
        }
        frame
    }

    /// Goes on to the caller of a context that is no frame just now. If it is half gone, its caller's statement is right.
    /// If it is half built that may be stale, but the running op is then the caller's, and is preferred.
    fn leave_out(&mut self, context: &Context) {
        // A call from C builds its context under an op of its own making, which tells nothing.
        let Position { op, is_return, .. } = self.position;
        if is_return || op == 0 || self.heap.slab(op).is_some() {
            self.position.statement = context.caller_statement;
        }
    }

    fn sub_frame(&mut self, context: &Context, is_innermost: bool) -> Option<RawFrame> {
        let heap = self.heap;
        let code = heap.code(context.code)?;
        // The depth rises last when a sub is entered, and falls first when it is left.
        let old_depth = if context.kind == Kind::Format { 0 } else { context.old_depth.max(0) };
        if code.has(Code::XSUB) || code.depth <= old_depth {
            return None;
        }
        // Until the sub's first op runs, the time is the call's.
        if is_innermost
            && self.position.statement == context.caller_statement
            && heap.slab(self.position.op) != heap.slab(code.root)
        {
            return None;
        }
        self.callee = Some(code);
        // Threads share the ops of what was compiled before they began, and a root counts its users.
        let is_private = self.is_clone && heap.op(code.root).is_some_and(|root| root.target == 1);
        Some(functions::of_sub(heap, context.code, &code, self.salt, is_private, self.position))
    }

    fn unit_frame(&mut self, unit: Unit, context: &Context, is_innermost: bool) -> Option<RawFrame> {
        let code = self.heap.code(context.code).filter(|code| code.has(Code::UNIQUE))?;
        let root = core::mem::replace(&mut self.eval_root, context.outer_eval_root);
        // The depth is zero both before the unit runs and after.
        let has_begun = !is_innermost || Some(self.position.statement) == self.compiling;
        let frame = if code.is_mortal {
            None
        } else if code.depth > 0 {
            functions::of_running(self.heap, unit, root, self.position)
        } else if code.has(Code::SLABBED) || (root == 0 && has_begun) || self.called_block().is_some() {
            self.compiling_frame(unit)
        } else {
            None
        };
        self.compiling = None;
        self.callee = None;
        frame
    }

    fn called_block(&self) -> Option<Code> {
        self.callee.filter(|callee| functions::is_special_block(self.heap, callee))
    }

    /// A `BEGIN` block, which each `use` makes, tells where its file's compiler stands while another file has
    /// `PL_compiling`.
    fn compiling_frame(&self, unit: Unit) -> Option<RawFrame> {
        let block = self.called_block().and_then(|block| self.heap.first_statement(block.root));
        functions::of_compiling(self.heap, unit, block.or(self.compiling))
    }
}
