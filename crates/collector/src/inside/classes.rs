//! Holding back an allocation until its class is known. An object mostly gets its class only after it has been allocated,
//! and so the name comes in an event of its own.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tickscope_format::records::Definition;
use tickscope_recorder::catalog::Reference;
use tickscope_recorder::{Allocation, Update};

/// The ids of classes begin above those of the guest functions that the collector names.
const FIRST_ID: u64 = 0x7100_0000;
/// A program can make classes without end. Past this many, new ones are all unknown.
const MAX_CLASSES: usize = 1 << 16;
/// A thread names an object at its next allocation, which can come after a sleep. But an allocation waits only this long.
const PATIENCE_NS: u64 = 10_000_000_000;
/// The first id that is left for other classes.
#[allow(dead_code, reason = "only `record` reads Go's heap")]
pub const SPARE_CLASS_ID: u64 = FIRST_ID + MAX_CLASSES as u64 + 1;
const UNKNOWN: &str = "[unknown]";

struct HeldAllocation {
    allocation: Allocation,
    frames: Box<[u64]>,
    references: Vec<Reference>,
    since_ns: u64,
}

#[derive(Default)]
pub struct Classes {
    definitions: FxHashMap<String, Arc<Definition>>,
    /// By the block's id, and so about in order of time.
    held: BTreeMap<u64, HeldAllocation>,
    /// The names of this read, by the block's id, and those of the last read whose allocations it did not have.
    names: Vec<(u64, String)>,
    early_names: Vec<(u64, String)>,
    /// When the last read began.
    now_ns: u64,
}

impl Classes {
    pub fn hold(&mut self, allocation: Allocation, frames: &[u64], references: &[Reference]) {
        let (frames, references) = (frames.into(), references.into());
        let since_ns = self.now_ns.max(allocation.time_ns.min(self.now_ns + PATIENCE_NS));
        self.held.insert(allocation.block.id, HeldAllocation { allocation, frames, references, since_ns });
    }

    pub fn name(&mut self, id: u64, name: String) {
        self.names.push((id, name));
    }

    /// Hands over the allocations that have their names or have waited enough, and with `is_last` all.
    pub fn end_read(&mut self, began_ns: u64, is_last: bool, accept: &mut impl FnMut(Update<'_>)) {
        self.now_ns = began_ns;
        for (id, name) in std::mem::take(&mut self.early_names) {
            self.release_as(id, Some(&name), accept);
        }
        for (id, name) in std::mem::take(&mut self.names) {
            if !self.release_as(id, Some(&name), accept) {
                self.early_names.push((id, name));
            }
        }
        while let Some((&id, held)) = self.held.first_key_value()
            && (is_last || held.since_ns + PATIENCE_NS < began_ns)
        {
            self.release(id, accept);
        }
    }

    /// Hands over an allocation without its class, if it is held. Call it before the block's free.
    pub fn release(&mut self, id: u64, accept: &mut impl FnMut(Update<'_>)) {
        self.release_as(id, None, accept);
    }

    fn release_as(&mut self, id: u64, name: Option<&str>, accept: &mut impl FnMut(Update<'_>)) -> bool {
        let Some(HeldAllocation { mut allocation, frames, mut references, .. }) = self.held.remove(&id)
        else {
            return false;
        };
        let definition = self.definition(name.unwrap_or(UNKNOWN));
        allocation.tags.class = definition.id as u32;
        references.push(Reference::Definition(definition));
        accept(Update::Allocation(allocation, &frames, &references));
        true
    }

    fn definition(&mut self, name: &str) -> Arc<Definition> {
        if let Some(known) = self.definitions.get(name) {
            return Arc::clone(known);
        }
        if self.definitions.len() >= MAX_CLASSES && name != UNKNOWN {
            return self.definition(UNKNOWN);
        }
        let id = FIRST_ID + self.definitions.len() as u64;
        let definition = Arc::new(Definition { id, texts: vec![name.into()], ..Definition::default() });
        self.definitions.insert(name.into(), Arc::clone(&definition));
        definition
    }
}

#[cfg(test)]
mod tests {
    use tickscope_wire::event::Block;

    use super::*;

    fn hold(classes: &mut Classes, id: u64) {
        let block = Block { id, ..Block::default() };
        classes.hold(Allocation { block, ..Allocation::default() }, &[], &[]);
    }

    /// The ids and classes of what a read hands over.
    fn read(classes: &mut Classes, time_ns: u64, is_last: bool) -> Vec<String> {
        let mut released = Vec::new();
        classes.end_read(time_ns, is_last, &mut |update| {
            let Update::Allocation(allocation, _, references) = update else { panic!() };
            let name = match references {
                [Reference::Definition(class)] if class.id == allocation.tags.class.into() => &class.texts[0],
                _ => "none",
            };
            released.push(format!("{} {name}", allocation.block.id));
        });
        released
    }

    #[test]
    fn a_name_finds_its_block_in_either_order_and_no_block_is_held_for_good() {
        let mut classes = Classes::default();
        hold(&mut classes, 1);
        classes.name(2, "dict".into());
        assert_eq!(read(&mut classes, 1, false), [""; 0]);
        hold(&mut classes, 2);
        hold(&mut classes, 3);
        classes.name(1, "list".into());
        assert_eq!(read(&mut classes, 2, false), ["2 dict", "1 list"]);
        assert_eq!(read(&mut classes, PATIENCE_NS + 2, false), ["3 [unknown]"]);
        hold(&mut classes, 4);
        assert_eq!(read(&mut classes, PATIENCE_NS + 3, true), ["4 [unknown]"]);
    }
}
