//! Whether a thread is collecting garbage or compiling.
//!
//! An isolate notes that of the thread which has entered it, in `current_vm_state_`. The threads that help it note
//! nothing, and neither does the compiler of WebAssembly, so those are known by their tasks.

mod tasks;

use tickscope_reader::{Binary, Fields, NativeFrame, NativeStack, State, Target};

use super::heap::Heap;
use super::{isolate, wasm};
use tasks::{Task, task_at};

/// The offset of `current_vm_state_`, which depends on how V8 was built. Like most of the API, `Object::New` begins by
/// saving that field and setting it.
pub fn find_field(binary: &dyn Binary) -> Option<u64> {
    const OTHER: u8 = 5;
    let function = binary.symbol(c"_ZN2v86Object3NewEPNS_7IsolateE")?;
    function.addresses().take(96).find_map(|address| match binary.bytes_at(address, 0)? {
        // This stores the constant, or since the field has 16 bits, a register.
        [0xc7, 0x80..=0x87, low, high, 0, 0, OTHER, 0] | [0x66, 0x89, 0x80..=0xbf, low, high, 0, 0, _] => {
            Some(u16::from_le_bytes([low, high]).into())
        }
        _ => None,
    })
}

pub fn of_thread(target: &mut Target<'_>, heap: &Heap<'_>, native: NativeStack<'_>) -> Option<State> {
    let innermost_run = native.0.split(|frame| frame.is_generated).next()?;
    let runs_script = innermost_run.len() < native.end();
    if innermost_run.is_empty() || heap.layout.state_field == 0 {
        return None;
    }
    // A helper can have entered the isolate too, whose state is then another thread's.
    if !runs_script && let Some(task) = outermost_task(target, innermost_run) {
        return Some(task.state());
    }
    // These are the values of `StateTag`: GC, and then PARSER, BYTECODE_COMPILER and COMPILER.
    match heap.thread.u8_at(isolate::current(heap.thread, &heap.layout)?, heap.layout.state_field)? {
        1 => return Some(State::CollectingGarbage),
        2..=4 => return Some(State::Compiling),
        _ => {}
    }
    // The leaf is left out, because its many addresses would each cost a search.
    if wasm::has_modules(heap) && outermost_task(target, innermost_run.get(1..)?) == Some(Task::CompilingWasm)
    {
        return Some(State::Compiling);
    }
    None
}

/// A task's event is opened within a few calls of the thread's first function, or of a script's call into V8.
fn outermost_task(target: &mut Target<'_>, frames: &[NativeFrame]) -> Option<Task> {
    const MAX_CALLS: usize = 5;
    let module = target.code.clone();
    let outermost = frames.iter().rev().filter(|frame| module.contains(&frame.pc));
    outermost.take(MAX_CALLS).find_map(|frame| task_at(target, frame.pc))
}
