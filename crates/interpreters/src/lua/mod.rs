//! The reader of PUC Lua, 5.1 to 5.5.
//!
//! ```text
//! native frame of luaV_execute ► lua_State ► ci ► previous ► ... ► base_ci
//!                                            └► func ► closure ► Proto ► source, linedefined, lineinfo
//! ```
//!
//! No variable names the running state, and each coroutine has its own. So the walk begins at the native frames of
//! `luaV_execute`, and a thread that has none costs a comparison for each of its frames. `detect` finds that function,
//! `owner` finds the state of each frame, and `walk` gives each frame its calls. `live_pc` finds the innermost line.
//! Functions have no names of their own: `describe` takes them from the source or from the caller.
//!
//! Limits:
//! - A tail call leaves no trace of its caller.
//! - A C function has a guest frame only if Lua code called it, and is named as that code spells it.
//! - Where `luaconf.h` has changed the size of a value, the checks of types fail and the frames are marked unreadable.
//! - A part of `luaV_execute` that the compiler has moved away as cold is not recognised, so its group is left out.
//! - In a coroutine, a callback that is being entered can show on the wrong side of its C caller, for a few instructions.
//! - With no symbols at all, `luaV_execute` is found only on x86-64.
//!
//! In Lua's source, the structures are in `lstate.h` and `lobject.h`. `ldo.c` has the order in which calls are built and
//! left, `lvm.c` says when the pc is saved, and `ldebug.c` decodes lines and names.

mod bytecode;
mod call_site;
mod calls;
mod cursor;
mod definition;
mod describe;
mod detect;
mod functions;
mod heap;
mod jumps;
mod keys;
mod layout;
mod live_pc;
mod moved_stack;
mod owner;
mod proto;
mod string_chunk;
mod walk;

pub use definition::LuaDefinition;
use heap::Heap;
pub(crate) use heap::LuaString;
use proto::Proto;
pub(crate) use string_chunk::{push_defined_name, push_string_chunk};

use tickscope_reader::{Binary, Detection, Function, NativeStack, RawFrame, RawFrames, Reader, Target};

pub struct Lua;

impl Reader for Lua {
    fn detect(&self, binary: &dyn Binary) -> Option<Detection> {
        detect::detect(binary)
    }

    fn detect_stripped(&self, binary: &dyn Binary) -> Option<Detection> {
        detect::detect_stripped(binary)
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
        describe::describe(Heap::of(target)?, frame, function)
    }

    fn line(&self, target: &mut Target<'_>, frame: &RawFrame) -> Option<u32> {
        if frame.kind == keys::C_FUNCTION {
            return Some(0);
        }
        let heap = Heap::of(target)?;
        let proto = Proto::read(heap, frame.code)?;
        proto.line(heap, keys::position_of(frame).settle(heap, &proto))
    }
}
