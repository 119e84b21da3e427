//! Finding the piece of WebAssembly code that holds an address.
//!
//! That code lies outside V8's heap, and C++ objects describe it. One `WasmCodeManager` maps ranges of addresses to
//! `NativeModule`s. Each of those has a `WasmCode` for every piece: in a map by address, or in a vector of the pieces that
//! V8 has not yet had to look up. Other threads change all three, so only a piece that holds the address is believed.
//!
//! The source is `wasm/wasm-code-manager.h`. The offsets are those of x86-64 with libstdc++.

use core::ops::Range;

use tickscope_reader::{Binary, Fields, Memo, Thread, digest};

use crate::v8::heap::Heap;

/// Where one version keeps what is needed.
struct Offsets {
    /// In `WasmCodeManager`: the header of `lookup_map_`.
    modules: u64,
    /// In `NativeModule`: `wire_bytes_`, and the header of `owned_code_`.
    wire_bytes: u64,
    owned_code: u64,
    /// In `CompilationStateImpl`.
    compilation_id: u64,
    /// In `WasmCode`. The sizes of its other tables follow that of its instructions.
    metadata: u64,
    size: u64,
    index: u64,
    flags: u64,
    kind_bits: u8,
}

impl Offsets {
    fn of(heap: &Heap<'_>) -> Option<Self> {
        let row = match (heap.known.major, heap.known.minor) {
            (10, 2) => (0x50, 0x138, 0x1a8, 0x178, 0x18, 0x20, 0x30, 0x10, 2),
            (11, 3) => (0x48, 0xc8, 0x138, 0x180, 0x10, 0x18, 0x2c, 0x50, 2),
            (12, 4) => (0x48, 0xc8, 0x190, 0x180, 0x10, 0x18, 0x2c, 0x50, 2),
            (13, 6) => (0x28, 0xf0, 0x140, 0xe8, 0x18, 0x20, 0x38, 0x60, 2),
            (14, 1) => (0x28, 0xf0, 0x140, 0xe8, 0x18, 0x20, 0x38, 0x64, 3),
            (14, 6) => (0x28, 0xe8, 0x138, 0xd8, 0x18, 0x20, 0x38, 0x78, 3),
            _ => return None,
        };
        let (modules, wire_bytes, owned_code, compilation_id, metadata, size, index, flags, kind_bits) = row;
        Some(Self {
            modules,
            wire_bytes,
            owned_code,
            compilation_id,
            metadata,
            size,
            index,
            flags,
            kind_bits,
        })
    }
}

/// How far `compilation_state_` lies behind `wire_bytes_`, and `new_owned_code_` behind the header of `owned_code_`.
const COMPILATION_STATE: u64 = 40;
const NEW_CODE: u64 = 40;

/// The address of `global_wasm_state`, which begins with the code manager.
///
/// It has no exported symbol. `GetWasmEngine` loads it, and where that is hidden too, a function of the API calls it first.
pub fn find_manager(binary: &dyn Binary) -> Option<u64> {
    const CALL: u8 = 0xe8;
    if let Some(getter) = binary.symbol(c"_ZN2v88internal4wasm13GetWasmEngineEv") {
        return loaded_by(binary, getter.address);
    }
    let caller = binary
        .symbol(c"_ZN2v816WasmModuleObject18FromCompiledModuleEPNS_7IsolateERKNS_18CompiledWasmModuleE")?;
    caller.addresses().take(128).find_map(|address| {
        let [CALL, distance @ ..] = binary.bytes_at::<5>(address, 0)? else { return None };
        let callee = address.checked_add(5)?.checked_add_signed(i32::from_le_bytes(distance).into())?;
        if binary.code().contains(&callee) { loaded_by(binary, callee) } else { None }
    })
}

/// The variable that a function loads, if all that the function does is to return a fixed distance from its value.
fn loaded_by(binary: &dyn Binary, function: u64) -> Option<u64> {
    // It may first set up a frame, or mark itself as a branch's target.
    (function..function.checked_add(12)?).find_map(|address| {
        let [0x48, 0x8b, 0x05, a, b, c, d, 0x48, 0x05 | 0x83] = binary.bytes_at(address, 0)? else {
            return None;
        };
        address.checked_add(7)?.checked_add_signed(i32::from_le_bytes([a, b, c, d]).into())
    })
}

/// The header of the map of modules, if the process has any module.
pub fn module_map(heap: &Heap<'_>) -> Option<u64> {
    let header =
        heap.thread.pointer_at(heap.layout.wasm_manager, 0)?.checked_add(Offsets::of(heap)?.modules)?;
    heap.thread.pointer_at(header, ROOT).map(|_| header)
}

// The fields of a `std::map`'s header and nodes.
const ROOT: u64 = 8;
const LEFT: u64 = 16;
const RIGHT: u64 = 24;
const KEY: u64 = 32;
const VALUE: u64 = 40;

/// The node of a `std::map` with the greatest key that is not above `key`.
fn node_at_or_before(thread: &dyn Thread, header: u64, key: u64) -> Option<u64> {
    const MAX_DEPTH: usize = 48;
    let mut node = thread.pointer_at(header, ROOT);
    let mut found = None;
    for _ in 0..MAX_DEPTH {
        let Some(current) = node else { break };
        if thread.u64_at(current, KEY)? <= key {
            found = node;
            node = thread.pointer_at(current, RIGHT);
        } else {
            node = thread.pointer_at(current, LEFT);
        }
    }
    found
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Liftoff,
    TurboFan,
    /// It calls an imported function.
    Wrapper,
    JumpTable,
}

/// A `WasmCode`.
pub struct Code {
    pub address: u64,
    pub instructions: Range<u64>,
    module: u64,
    offsets: Offsets,
}

impl Code {
    pub fn at(heap: &Heap<'_>, address: u64) -> Option<Self> {
        let (thread, offsets) = (heap.thread, Offsets::of(heap)?);
        let start = thread.u64_at(address, 8)?;
        let end = start.checked_add(thread.u32_at(address, offsets.size)?.into())?;
        Some(Self { address, instructions: start..end, module: thread.u64_at(address, 0)?, offsets })
    }

    pub fn holding(heap: &Heap<'_>, memo: &mut Memo, pc: u64) -> Option<Self> {
        Self::in_module(heap, memo, module_map(heap)?, pc).or_else(|| Self::shared_wrapper(heap, pc))
    }

    /// Since V8 13, all modules share the wrappers of their imports, in a `WasmImportWrapperCache` behind the manager.
    fn shared_wrapper(heap: &Heap<'_>, pc: u64) -> Option<Self> {
        let header = match (heap.known.major, heap.known.minor) {
            (13, 6) | (14, 1) => 0xa8,
            (14, 6) => 0x140,
            _ => return None,
        };
        let thread = heap.thread;
        let node = node_at_or_before(
            thread,
            thread.pointer_at(heap.layout.wasm_manager, 0)?.checked_add(header)?,
            pc,
        )?;
        Self::at(heap, thread.pointer_at(node, VALUE)?).filter(|code| code.instructions.contains(&pc))
    }

    fn in_module(heap: &Heap<'_>, memo: &mut Memo, modules: u64, pc: u64) -> Option<Self> {
        // Pieces begin at multiples of this, so no two share a key.
        const ALIGNMENT: u64 = 32;
        let thread = heap.thread;
        let range = node_at_or_before(thread, modules, pc)?;
        if pc >= thread.u64_at(range, VALUE)? {
            return None;
        }
        let module = thread.pointer_at(range, VALUE + 8)?;
        let offsets = Offsets::of(heap)?;
        let key =
            digest(&[u64::from_le_bytes(*b"WasmCode"), identity(thread, &offsets, module)?, pc / ALIGNMENT]);
        let check = |address: u64| {
            Self::at(heap, address).filter(|code| code.module == module && code.instructions.contains(&pc))
        };
        if let Some(code) = memo.get(key).and_then(check) {
            return Some(code);
        }
        let owned = module.checked_add(offsets.owned_code)?;
        let code = node_at_or_before(thread, owned, pc)
            .and_then(|node| check(thread.pointer_at(node, VALUE)?))
            .or_else(|| search_new_code(thread, owned, pc, check))?;
        memo.put(key, code.address);
        Some(code)
    }

    pub fn kind(&self, thread: &dyn Thread) -> Option<Kind> {
        let flags = thread.u8_at(self.address, self.offsets.flags)?;
        let tier = flags.checked_shr(self.offsets.kind_bits.into())?;
        let kind = flags ^ tier.checked_shl(self.offsets.kind_bits.into())?;
        Some(match (kind, tier & 3) {
            (0, 1) => Kind::Liftoff,
            (0, _) => Kind::TurboFan,
            (1 | 2, _) => Kind::Wrapper,
            _ => Kind::JumpTable,
        })
    }

    /// The number of its function in the module.
    pub fn index(&self, thread: &dyn Thread) -> Option<u32> {
        thread.u32_at(self.address, self.offsets.index)
    }

    /// A word that no other module has, even at the same addresses. It is zero for code of no module.
    pub fn module_identity(&self, thread: &dyn Thread) -> Option<u64> {
        if self.module == 0 { Some(0) } else { identity(thread, &self.offsets, self.module) }
    }

    /// Where the module's file is in memory.
    pub fn module_bytes(&self, thread: &dyn Thread) -> Option<Range<u64>> {
        let vector = thread.pointer_at(self.module, self.offsets.wire_bytes)?;
        let start = thread.u64_at(vector, 0)?;
        Some(start..start.checked_add(thread.u64_at(vector, 8)?)?)
    }

    /// Its table of source positions, and the table of inlined calls that follows. V8 10 has no such second table.
    pub fn position_tables(&self, thread: &dyn Thread) -> Option<[Range<u64>; 2]> {
        let size_at = |offset: u64| thread.u32_at(self.address, offset).map(u64::from);
        let [relocations, positions, inlinings] =
            [4, 8, 12].map(|next| size_at(self.offsets.size.checked_add(next)?));
        let protected = size_at(self.offsets.index.checked_sub(4)?)?;
        let start = thread.u64_at(self.address, self.offsets.metadata)?;
        let start = start.checked_add(protected)?.checked_add(relocations?)?;
        let middle = start.checked_add(positions?)?;
        Some([start..middle, middle..middle.checked_add(inlinings?)?])
    }
}

fn identity(thread: &dyn Thread, offsets: &Offsets, module: u64) -> Option<u64> {
    let wire_bytes = module.checked_add(offsets.wire_bytes)?;
    let id = thread.u32_at(thread.pointer_at(wire_bytes, COMPILATION_STATE)?, offsets.compilation_id)?;
    // Modules that come from a cache of code all have the same id.
    Some(digest(&[module, thread.read_u64(wire_bytes)?, id.into()]))
}

/// The vector is in the order in which pieces were finished. That is nearly the order of their addresses, so the search
/// bisects it, and then looks to both sides.
fn search_new_code(
    thread: &dyn Thread,
    owned: u64,
    pc: u64,
    check: impl Fn(u64) -> Option<Code>,
) -> Option<Code> {
    const MAX_DISTANCE: u64 = 256;
    let first = thread.pointer_at(owned, NEW_CODE)?;
    let count = thread.u64_at(owned, NEW_CODE + 8)?.checked_sub(first)? / 8;
    let piece =
        |index: u64| if index < count { thread.pointer_at(first, index.checked_mul(8)?) } else { None };
    let (mut low, mut high) = (0, count);
    while low < high {
        let middle = low.midpoint(high);
        if thread.u64_at(piece(middle)?, 8)? <= pc {
            low = middle.checked_add(1)?;
        } else {
            high = middle;
        }
    }
    for distance in 0..MAX_DISTANCE.min(count) {
        // A module's second range can lie below its first, so the newest pieces are tried too.
        let back_from = |index: u64| index.checked_sub(1)?.checked_sub(distance);
        for index in [back_from(low), low.checked_add(distance), back_from(count)] {
            if let Some(code) = index.and_then(piece).and_then(&check) {
                return Some(code);
            }
        }
    }
    None
}
