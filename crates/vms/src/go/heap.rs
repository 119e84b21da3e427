//! Go's own samples of its heap, which it counts in one *bucket* for each stack and size. See `mprof.go`.
//!
//! A stripped program has no symbols for the variables, so they are found in the instructions that use them.

use core::ops::Range;

use tickscope_pclntab::{Function, Module, Property, Tables};
use tickscope_reader::{Fields, Layout, Text, Words};
use tickscope_unwind::ProcessMemory;

use super::detect::GoLayout;

// The fields of a bucket. Its stack follows them, and then its counts.
const NEXT: u64 = 8;
const KIND: u64 = 16;
const SIZE: u64 = 32;
const DEPTH: u64 = 40;
const STACK: u64 = 48;
const OF_MEMORY: u64 = 1;

const MAX_DEPTH: u64 = 1024;
const MAX_FUNCTION_BYTES: u64 = 8192;
/// The linker puts the runtime's functions near the start.
const MAX_SEARCHED_FUNCTIONS: usize = 8192;

pub struct GoHeap {
    tables: Tables,
    /// The address of `runtime.MemProfileRate`.
    pub rate: u64,
    /// The address of the flag by which the linker turns sampling off in a program that never asks for a profile.
    pub is_unused: u64,
    /// The code of `stkbucket`, which adds to the list.
    adder: Range<u64>,
}

#[derive(Clone, Copy)]
pub struct GoBucket {
    /// The bucket that was made before it, or zero.
    pub next: u64,
    pub object_bytes: u64,
    address: u64,
    depth: u64,
}

/// A bucket's sampled objects so far.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct GoCounts {
    pub allocated: u64,
    pub freed: u64,
    /// Those that no sweep has looked at yet.
    pub unswept: u64,
}

/// The address that a displacement at this place leads to, in an instruction that ends `rest` bytes after the place.
fn target(memory: &dyn ProcessMemory, place: u64, rest: u64) -> Option<u64> {
    Some(place.wrapping_add(rest).wrapping_add_signed((memory.u32_at(place, 0)? as i32).into()))
}

/// The addresses in some code at which these bytes begin.
fn places<'a, const N: usize>(
    memory: &'a dyn ProcessMemory,
    code: Range<u64>,
    is_wanted: impl Fn([u8; N]) -> bool + 'a,
) -> impl Iterator<Item = u64> + 'a {
    code.take(MAX_FUNCTION_BYTES as usize)
        .filter(move |&place| memory.bytes_at(place, 0).is_some_and(&is_wanted))
}

/// The variables that some code loads, or takes the address of.
fn used_by(memory: &dyn ProcessMemory, code: Range<u64>) -> impl Iterator<Item = u64> {
    // mov or lea register, [rip + distance]
    let loads = places(memory, code, |[prefix, operation, operands]| {
        matches!(prefix, 0x48 | 0x4c) && matches!(operation, 0x8b | 0x8d) && operands & 0xc7 == 5
    });
    loads.filter_map(move |place| target(memory, place.wrapping_add(3), 4))
}

fn has_name(
    memory: &dyn ProcessMemory,
    function: &Function<'_, dyn ProcessMemory + '_>,
    wanted: &[u8],
) -> bool {
    let mut name = Text::<32>::default();
    name.push_c_string(memory, function.name()).is_some() && name.as_bytes() == wanted
}

fn function_named(tables: &Tables, memory: &dyn ProcessMemory, wanted: &[u8]) -> Option<Range<u64>> {
    let mut pc = tables.code.start;
    for _ in 0..MAX_SEARCHED_FUNCTIONS {
        let function = Function::at(tables, memory, pc)?;
        if has_name(memory, &function, wanted) {
            return Some(function.addresses);
        }
        pc = function.addresses.end;
    }
    None
}

/// The addresses of the linker's flag and of the rate, from the code that turns the one into the other.
fn find_switch(tables: &Tables, memory: &dyn ProcessMemory) -> Option<(u64, u64)> {
    // cmp byte [rip + flag], 0; je +11; mov qword [rip + rate], 0
    let clears = |bytes: [u8; 20]| {
        matches!(bytes, [0x80, 0x3d, _, _, _, _, 0, 0x74, 11, 0x48, 0xc7, 5, _, _, _, _, 0, 0, 0, 0])
    };
    if let Some(place) = places(memory, function_named(tables, memory, b"runtime.schedinit")?, clears).next()
    {
        return target(memory, place.wrapping_add(2), 5).zip(target(memory, place.wrapping_add(12), 8));
    }
    // In Go 1.19: movzx eax, byte [rip + flag]; a choice of two constants; mov [rip + rate], rax
    let chooses = |bytes: [u8; 27]| {
        matches!(bytes, [0x0f, 0xb6, 5, _, _, _, _, 0x48, 0x85, 0xc0, 0xb8, 0, 0, 8, 0, .., 0x48, 0x89, 5])
    };
    let place = places(memory, function_named(tables, memory, b"runtime.init")?, chooses).next()?;
    target(memory, place.wrapping_add(3), 4).zip(target(memory, place.wrapping_add(27), 4))
}

impl GoHeap {
    pub fn find(memory: &dyn ProcessMemory, layout: &Words) -> Option<Self> {
        let module = Module { address: GoLayout::from_words(layout).module_data, release: None };
        let tables = Tables::read(memory, module)?;
        let (is_unused, rate) = find_switch(&tables, memory)?;
        // We may write to the rate, so a second function has to agree on it.
        used_by(memory, function_named(&tables, memory, b"runtime.profilealloc")?)
            .find(|&variable| variable == rate)?;
        Some(Self { adder: function_named(&tables, memory, b"runtime.stkbucket")?, tables, rate, is_unused })
    }

    /// The address of `mbuckets`, which points to the newest bucket. It can be told only once there is one.
    pub fn find_list(&self, memory: &dyn ProcessMemory) -> Option<u64> {
        used_by(memory, self.adder.clone()).find(|&variable| {
            memory.pointer_at(variable, 0).and_then(|first| GoBucket::at(memory, first)).is_some()
        })
    }

    /// Visits the return addresses of a bucket's stack, innermost first. Go also lists a place in each function that has
    /// a call inlined, and those are left out, since the first address stands for them all.
    pub fn visit_stack(
        &self,
        memory: &dyn ProcessMemory,
        bucket: GoBucket,
        mut visit: impl FnMut(u64),
    ) -> Option<()> {
        let mut inner = None;
        for index in 0..bucket.depth {
            let address = memory.u64_at(bucket.address.wrapping_add(STACK), index.wrapping_mul(8))?;
            let pc = address.wrapping_sub(1);
            if inner.replace(pc).is_none_or(|inner| self.is_inlined_at(memory, inner, pc).is_none()) {
                visit(address);
            }
        }
        Some(())
    }

    /// Go leaves out wrappers, so the site can be several calls further out.
    fn is_inlined_at(&self, memory: &dyn ProcessMemory, mut inner: u64, site: u64) -> Option<()> {
        let function =
            Function::at(&self.tables, memory, inner).filter(|found| found.addresses.contains(&site))?;
        for _ in 0..MAX_DEPTH {
            inner = function.inlined_call(function.value_at(Property::InlinedCall, inner)?)?.site;
            if inner == site {
                return Some(());
            }
        }
        None
    }

    /// Whether a return address is in the function of this name.
    pub fn is_in(&self, memory: &dyn ProcessMemory, address: u64, name: &[u8]) -> bool {
        Function::at(&self.tables, memory, address.wrapping_sub(1))
            .is_some_and(|function| has_name(memory, &function, name))
    }

    /// Whether a stack whose outermost return address is this one is whole.
    pub fn is_root(&self, memory: &dyn ProcessMemory, address: u64) -> bool {
        Function::at(&self.tables, memory, address.wrapping_sub(1))
            .is_some_and(|function| function.is_top_frame())
    }
}

impl GoBucket {
    pub fn at(memory: &dyn ProcessMemory, address: u64) -> Option<Self> {
        let field = |offset| memory.u64_at(address, offset);
        let bucket = Self { next: field(NEXT)?, object_bytes: field(SIZE)?, address, depth: field(DEPTH)? };
        (field(KIND)? == OF_MEMORY && bucket.depth <= MAX_DEPTH).then_some(bucket)
    }

    /// A bucket has four sets of counts: one that is published, and three for the cycles of collection that are under way.
    /// Each has allocations, frees, and the bytes of both. Go moves counts from set to set, so read until two agree.
    pub fn counts(&self, memory: &dyn ProcessMemory) -> Option<GoCounts> {
        let bytes: [u8; 128] =
            memory.bytes_at(self.address.wrapping_add(STACK), self.depth.wrapping_mul(8))?;
        let mut counts = GoCounts { allocated: 0, freed: 0, unswept: 0 };
        for (index, set) in bytes.as_chunks::<32>().0.iter().enumerate() {
            let &[allocated, freed, ..] = set.as_chunks().0 else { return None };
            let (allocated, freed) = (u64::from_le_bytes(allocated), u64::from_le_bytes(freed));
            counts.allocated = counts.allocated.checked_add(allocated)?;
            counts.freed = counts.freed.checked_add(freed)?;
            if index > 0 && freed == 0 {
                counts.unswept = counts.unswept.checked_add(allocated)?;
            }
        }
        Some(counts)
    }
}
