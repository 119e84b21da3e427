//! Turning hints into frames. A hint is a word that the walk copied from a frame of generated code, and that only the
//! collector can make sense of. It follows its frame in the stack.

use tickscope_format::records::{BUILTIN, INTERPRETED};
use tickscope_symbols::machine_code::Architecture;
use tickscope_wire::event::Frame;

use super::table::Catalog;

impl Catalog {
    /// Fills `frames` from `raw`, which has hints. Both are root first.
    pub fn follow_hints(&mut self, raw: &[u64], time_ns: u64, frames: &mut Vec<u64>) {
        frames.clear();
        let mut groups = raw.chunk_by(|_, &next| Frame(next).is_hint()).peekable();
        while let Some(group) = groups.next() {
            let (frame, hints) = (Frame(group[0]), &group[1..]);
            match *hints {
                // A stack that was cut short can begin with the hints of a frame that it lacks.
                _ if frame.is_hint() => {}
                [] => frames.push(frame.0),
                [return_address] => {
                    if let Some(caller) = self.hidden_caller(frame, Frame(return_address).address(), time_ns)
                        && frames.last() != Some(&caller.0)
                    {
                        frames.push(caller.0);
                    }
                    frames.push(frame.0);
                }
                _ => {
                    let is_leaf = groups.peek().is_none();
                    let guest = self.ask_runtimes(|runtime, catalog| {
                        runtime.name_frame(hints, is_leaf, time_ns, catalog)
                    });
                    frames.push(guest.unwrap_or(frame).0);
                }
            }
        }
    }

    /// A leaf that has no frame hides its caller from the walk. `return_address` is the word at the top of the stack, or
    /// the link register, and it is believed only if the code there surely leads to the leaf.
    fn hidden_caller(&self, leaf: Frame, return_address: u64, time_ns: u64) -> Option<Frame> {
        let callee = self.code.find(leaf.address(), time_ns).filter(|callee| callee.info.tier == BUILTIN)?;
        let call_address = return_address.checked_sub(1)?;
        let caller = self.code.find(call_address, time_ns)?;
        let is_v8_dispatch = callee.info.name.starts_with("BytecodeHandler:")
            && (caller.info.tier == INTERPRETED || caller.info.name.contains("InterpreterEntryTrampoline"));
        let target =
            Architecture::HOST.direct_callee(&caller.info.bytes, caller.addresses.start, return_address);
        (is_v8_dispatch || target == Some(callee.addresses.start)).then(|| Frame::new(call_address, false))
    }
}
