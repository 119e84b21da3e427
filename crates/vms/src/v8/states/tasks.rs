//! Telling what a task of V8's does from the code of its outermost functions.
//!
//! V8's background threads keep no state that says so, and Node exports none of their functions. But each task opens a
//! trace event, whether or not tracing is on. So its code holds the address of a text that names the event or its
//! category, and stripping leaves that in place.

use core::ops::Range;

use tickscope_reader::{Fields, State, Target, Thread, digest};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Task {
    Collecting = 1,
    CompilingScript = 2,
    CompilingWasm = 3,
}

impl Task {
    pub fn state(self) -> State {
        if self == Self::Collecting { State::CollectingGarbage } else { State::Compiling }
    }
}

/// The beginnings of the texts.
const MARKS: [(&[u8], Task); 13] = [
    (b"devtools.timeline,disabled-by-default-v8.gc", Task::Collecting),
    (b"disabled-by-default-v8.gc\0", Task::Collecting),
    (b"V8.GC_", Task::Collecting),
    (b"cppgc\0", Task::Collecting),
    (b"disabled-by-default-v8.compile", Task::CompilingScript),
    (b"V8.Maglev", Task::CompilingScript),
    (b"V8.OptimizeBackground", Task::CompilingScript),
    (b"V8.TurbofanTask", Task::CompilingScript),
    (b"wasm.BaselineCompilation", Task::CompilingWasm),
    (b"wasm.TopTierCompilation", Task::CompilingWasm),
    (b"wasm.Compile", Task::CompilingWasm),
    (b"wasm.SyncCompile", Task::CompilingWasm),
    (b"wasm.ValidateFunctions", Task::CompilingWasm),
];

/// How far from an address the ends of its function are sought.
const REACH: u64 = 10_240;
const ALIGNMENT: u64 = 16;

/// The task of the function that holds `pc`, if it opens one of those events.
pub fn task_at(target: &mut Target<'_>, pc: u64) -> Option<Task> {
    // Functions are aligned, so no two share a key.
    let key = digest(&[u64::from_le_bytes(*b"V8 tasks"), pc / ALIGNMENT]);
    let word = target.memo.get(key).unwrap_or_else(|| {
        let word = search(target.thread, &target.code, pc).map_or(0, |task| task as u64);
        target.memo.put(key, word);
        word
    });
    [Task::Collecting, Task::CompilingScript, Task::CompilingWasm]
        .into_iter()
        .find(|&task| task as u64 == word)
}

/// Compilers put the calls that register an event last, since they are rare. So the search goes forward first.
fn search(thread: &dyn Thread, module: &Range<u64>, pc: u64) -> Option<Task> {
    let first = pc & !(ALIGNMENT - 1);
    for is_forward in [true, false] {
        for distance in (0..REACH).step_by(ALIGNMENT as usize) {
            let address =
                if is_forward { first.checked_add(distance)? } else { first.checked_sub(distance)? };
            // An instruction that begins in these 16 bytes can end in the next.
            let Some(bytes) = thread.bytes_at::<24>(address, 0) else { break };
            let is_start = is_prologue(&bytes);
            if is_start && is_forward && distance != 0 {
                break;
            }
            for (at, instruction) in (address..).zip(bytes.windows(7)).take(ALIGNMENT as usize) {
                if let Some(task) = task_named_by(thread, module, at, instruction) {
                    return Some(task);
                }
            }
            if is_start && !is_forward {
                break;
            }
        }
    }
    None
}

/// V8 is built with frame pointers. Other instructions can come between `push rbp` and `mov rbp, rsp`.
fn is_prologue(bytes: &[u8; 24]) -> bool {
    let [0x55, rest @ ..] = bytes.strip_prefix(b"\xf3\x0f\x1e\xfa").unwrap_or(bytes) else { return false };
    rest.windows(3).any(|window| window == [0x48, 0x89, 0xe5])
}

fn task_named_by(thread: &dyn Thread, module: &Range<u64>, at: u64, instruction: &[u8]) -> Option<Task> {
    /// Texts lie before or behind the code.
    const MAX_DISTANCE: u64 = 64 << 20;
    let address = match *instruction {
        // This is `lea`, relative to the instruction.
        [0x48 | 0x4c, 0x8d, operands, a, b, c, d] if operands & 0xc7 == 5 => {
            at.checked_add(7)?.checked_add_signed(i32::from_le_bytes([a, b, c, d]).into())?
        }
        // An executable with a fixed address moves a constant.
        [0xb8..=0xbf, a, b, c, d, ..] => u32::from_le_bytes([a, b, c, d]).into(),
        _ => return None,
    };
    if module.start.saturating_sub(address).max(address.saturating_sub(module.end)) > MAX_DISTANCE {
        return None;
    }
    let text = thread.bytes_at::<48>(address, 0)?;
    MARKS.iter().find(|(mark, _)| text.starts_with(mark)).map(|&(_, task)| task)
}
