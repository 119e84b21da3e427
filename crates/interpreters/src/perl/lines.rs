//! Finding the statement that a frame is running.
//!
//! Perl notes each statement as it begins, and that is often not the one that runs. The optimiser nulls the first
//! statement of a simple block and the condition of an `elsif`, and a loop's condition runs after the last statement of
//! its body. The tree of ops still has every statement, so the search goes from the running op up the tree.

use tickscope_reader::digest;

use super::ops::Op;
use super::values::Heap;

/// A search reads no more ops than this. If that is not enough, the statement that Perl noted stands.
const MAX_READS: u32 = 160;
/// A slab is filled downwards, and a COP is made just after its statement's ops. So it mostly lies this far below them.
const STATEMENT_SLOT_BYTES: u64 = 0x60;

/// Where a frame is. While a frame is pushed or popped, either pointer can belong to another frame.
#[derive(Clone, Copy)]
pub struct Position {
    /// The last statement that Perl noted.
    pub statement: u64,
    /// The op that is running, or the one that a call will return to. It can be null.
    pub op: u64,
    pub is_return: bool,
}

impl Position {
    /// A raw frame's `position`, which depends on every field, and its `detail`.
    pub fn to_words(self) -> (u64, u64) {
        let detail = self.op & !1 | u64::from(self.is_return);
        (self.statement ^ digest(&[detail]), detail)
    }

    pub fn from_words(position: u64, detail: u64) -> Self {
        Self { statement: position ^ digest(&[detail]), op: detail & !1, is_return: detail & 1 != 0 }
    }
}

/// The statement at a position in the code under `root`. It is `None` if the position is in other code.
pub fn statement(heap: &Heap<'_>, root: u64, position: Position) -> Option<u64> {
    let slab = heap.slab(root)?;
    let own = |address| if heap.slab(address)? == slab { heap.op(address) } else { None };
    let noted = own(position.statement).filter(|op| heap.is_statement(op));
    let mut search = Search { heap, noted, reads_left: MAX_READS };
    let found = match own(position.op) {
        Some(op) if position.is_return => search.calling_statement(op),
        Some(op) => {
            let found = search.enclosing_statement(op);
            // The ops that set up lexical subs or a method's fields come before every statement.
            if found.is_none() && noted.is_none() && search.reads_left > 0 {
                return heap.first_statement(root);
            }
            found
        }
        None => None,
    };
    Some(found.or(noted)?.address)
}

struct Search<'a> {
    heap: &'a Heap<'a>,
    noted: Option<Op>,
    reads_left: u32,
}

impl Search<'_> {
    fn read(&mut self, address: u64) -> Option<Op> {
        self.reads_left = self.reads_left.checked_sub(1)?;
        self.heap.op(address)
    }

    fn parent(&mut self, mut op: Op) -> Option<Op> {
        while let Some(sibling) = op.sibling() {
            op = self.read(sibling)?;
        }
        self.read(op.sibling_or_parent)
    }

    /// The nearest COP among the earlier siblings of an op or of its ancestors.
    fn enclosing_statement(&mut self, mut op: Op) -> Option<Op> {
        while !self.heap.is_statement(&op) {
            // An op has no pointer to its previous sibling, and the way round through its parent is as long as the block.
            let precedes = |other: &Op| other.sibling() == Some(op.address) && self.heap.is_statement(other);
            let below = || self.heap.op(op.address.checked_sub(STATEMENT_SLOT_BYTES)?).filter(precedes);
            if let Some(statement) = self.noted.filter(precedes).or_else(below) {
                return Some(statement);
            }

            let parent = self.parent(op)?;
            let mut nearest = parent;
            let mut address = self.heap.first_child(&parent)?;
            while address != op.address {
                let earlier = self.read(address)?;
                if self.heap.is_statement(&earlier) {
                    nearest = earlier;
                }
                address = earlier.sibling()?;
            }
            op = nearest;
        }
        Some(op)
    }

    /// The statement of the call that returns to an op. That op may be in a later statement, so the search goes down from
    /// the noted statement. It is `None` if calls in several branches return there.
    fn calling_statement(&mut self, returns_to: Op) -> Option<Op> {
        let opcodes = &self.heap.offsets.opcodes;
        let calls = [opcodes.entersub, opcodes.require, opcodes.dofile, opcodes.entereval];
        let top = self.read(self.noted?.sibling()?)?;
        let mut op = top;
        let mut call = None;
        let mut has_passed_nulled_statement = false;
        'tree: loop {
            if op.next == returns_to.address && calls.contains(&op.opcode()) {
                if !has_passed_nulled_statement || call.is_some() {
                    return None;
                }
                call = Some(op);
            }
            if self.heap.is_statement(&op) && op.address != top.address {
                if op.is_nulled() {
                    has_passed_nulled_statement = true;
                } else {
                    // Perl would have noted this statement before any call in the rest of its block.
                    op = self.parent(op)?;
                }
            } else if let Some(child) = self.heap.first_child(&op) {
                op = self.read(child)?;
                continue;
            }
            loop {
                if op.address == top.address {
                    break 'tree;
                }
                let is_last = op.sibling().is_none();
                op = self.read(op.sibling_or_parent)?;
                if !is_last {
                    break;
                }
            }
        }
        match call {
            Some(call) => self.enclosing_statement(call),
            // The call is not in the noted statement, as in a loop's condition. Some op beside it takes its result.
            None if !self.heap.is_statement(&returns_to) => self.enclosing_statement(returns_to),
            None => None,
        }
    }
}
