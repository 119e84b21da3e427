//! Walking the copies of stacks that `--call-graph dwarf` records, with the tables of the files that were mapped.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use tickscope_symbols::LoadedSections;
use tickscope_unwind::{
    Aarch64, EhTables, FrameRegisters, MAX_FOREIGN_FRAME, Module, Modules, NoGuest, ProcessMemory,
    ProcessStack, Processor, Region, Rule, RuleCache, Snapshot, Trust, Unwinder, X86_64,
};
use tickscope_wire::event::{Frame, WalkEnd};

use super::mappings::{MappedFile, Mapping, holding};
use super::sample::StackCopy;

/// perf copies less than 64 KiB, and a frame takes at least a word.
const MAX_DEPTH: usize = 8 << 10;

/// For each of x86-64's DWARF numbers, perf's. On aarch64 the two are the same.
const X86_64_IN_PERF: [u32; 17] = [0, 3, 2, 1, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23, 8];
const AARCH64_REGISTERS: u32 = 33;

/// For each file at each address, its id in the cache of rules.
type CacheIds = FxHashMap<(*const MappedFile, u64), u16>;

#[derive(Default)]
pub(super) struct Walker {
    rules: Box<RuleCache>,
    cache_ids: CacheIds,
    frames: Vec<u64>,
}

impl Walker {
    /// Fills `addresses` with one inside each frame's instruction, leaf first. Returns `None` for a processor that we cannot walk.
    pub fn walk(
        &mut self,
        architecture: &str,
        copy: &StackCopy<'_>,
        mappings: &[Mapping],
        addresses: &mut Vec<u64>,
    ) -> Option<WalkEnd> {
        let (depth, end) = match architecture {
            "x86_64" if copy.is_64_bit => self.walk_as::<X86_64>(X86_64_IN_PERF, 0, copy, mappings)?,
            "aarch64" if copy.is_64_bit => {
                self.walk_as::<Aarch64>(0..AARCH64_REGISTERS, Aarch64::SIGNATURE_MASK, copy, mappings)?
            }
            _ => return None,
        };
        addresses.extend(self.frames[..depth].iter().map(|&frame| Frame(frame).address()));
        Some(if copy.is_cut && end == WalkEnd::Unreadable { WalkEnd::Depth } else { end })
    }

    fn walk_as<P: Processor>(
        &mut self,
        perf_numbers: impl IntoIterator<Item = u32>,
        signature_mask: u64,
        copy: &StackCopy<'_>,
        mappings: &[Mapping],
    ) -> Option<(usize, WalkEnd)> {
        let mut registers = FrameRegisters::<P>::default();
        for (number, in_perf) in (0..).zip(perf_numbers) {
            if let Some(value) = copy.register(in_perf) {
                registers.set(number, value);
            }
        }
        let (sp, fp) = (registers.get(P::SP)?, registers.get(P::FP)?);
        let memory = &RecordedMemory {
            stack: Region { address: sp, bytes: copy.bytes },
            fp,
            red_zone: P::RED_ZONE,
            mappings,
        };
        self.frames.resize(MAX_DEPTH, 0);
        let unwinder = Unwinder {
            memory: &mut ProcessStack {
                memory,
                bounds: sp..sp.saturating_add(MAX_FOREIGN_FRAME),
                signature_mask,
            },
            modules: &mut RecordedModules { mappings, cache_ids: &mut self.cache_ids, found: None },
            guest: &mut NoGuest,
            cache: &self.rules,
            trail: None,
        };
        let walk = unwinder.walk(&registers, 0, &mut self.frames);
        Some((walk.depth, walk.end))
    }
}

/// The copy of the stack, and the code in the files.
struct RecordedMemory<'a> {
    stack: Region<'a>,
    fp: u64,
    red_zone: u64,
    mappings: &'a [Mapping],
}

impl RecordedMemory<'_> {
    fn read_code(&self, address: u64, buffer: &mut [u8]) -> Option<usize> {
        let mapping = &self.mappings[holding(self.mappings, address)?];
        let (image, _) = mapping.file.image()?;
        let bytes = image.constant_bytes(address.wrapping_sub(mapping.bias()), buffer.len() as u64)?;
        buffer[..bytes.len()].copy_from_slice(&bytes);
        Some(bytes.len())
    }
}

impl ProcessMemory for RecordedMemory<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        // In an epilogue, the rule still names the slot from which the frame pointer has been popped.
        if (1..=self.red_zone).contains(&self.stack.address.wrapping_sub(address)) {
            return Snapshot(&[Region { address, bytes: &self.fp.to_le_bytes() }]).read(address, buffer);
        }
        match Snapshot(&[self.stack]).read(address, buffer) {
            0 => self.read_code(address, buffer).unwrap_or(0),
            length => length,
        }
    }
}

struct RecordedModules<'a> {
    mappings: &'a [Mapping],
    cache_ids: &'a mut CacheIds,
    found: Option<&'a Mapping>,
}

impl<'a> Modules for RecordedModules<'a> {
    type Tables = EhTables<LoadedSections<'a>>;

    fn find(&mut self, address: u64, _: Trust) -> Option<Module> {
        let mapping = &self.mappings[holding(self.mappings, address)?];
        let (start, end) = (mapping.mapped.addresses.start, mapping.mapped.addresses.end);
        // Once the ids have run out, the rules are no longer cached.
        let next = u16::try_from(self.cache_ids.len() + 1).unwrap_or(0);
        self.found = Some(mapping);
        Some(Module {
            start,
            end,
            cache_id: *self.cache_ids.entry((Rc::as_ptr(&mapping.file), start)).or_insert(next),
        })
    }

    fn tables(&self, _: &Module) -> Option<Self::Tables> {
        let mapping = self.found?;
        Some(mapping.file.image()?.1.as_ref()?.tables(mapping.bias()))
    }

    fn debug_frame_rule(&self, _: &Module, address: u64) -> Option<Rule> {
        let mapping = self.found?;
        mapping.file.image()?.0.debug_frame_rule(address.wrapping_sub(mapping.bias()))
    }
}
