//! A runtime registers, moves and retires its generated [`Code`] here, so that samples in that code get names.

use std::ops::Range;

use tickscope_format::records::{CodeInfo, Inlined, Move, Register, Retire};
use tickscope_probe::{IS_SUPPORTED, sys};

use super::frames::{FrameLayout, Frames};
use crate::error::{Error, Result};
use crate::observers::{CodeChange, EventKind};
use crate::{locked, registry};

/// These limits keep one piece of code, with its tables, within what a recording can hold.
const MAX_CODE_BYTES: u64 = 1 << 32;
const MAX_DESCRIPTION_BYTES: usize = 128 << 20;
/// Frames use the top bits of an address for themselves.
const MAX_ADDRESS: u64 = 1 << 62;

/// Generated code that samples are charged to. Dropping it retires the code: earlier samples keep its name.
///
/// Its frames are walked by the frame pointer, so the code has to begin with `push rbp; mov rbp, rsp` (on aarch64,
/// `stp x29, x30, [sp, -N]!; mov x29, sp`). Where it does not, say so with [`CodeBuilder::prologue_offset`] and
/// [`CodeBuilder::frameless`]. Code that keeps no frame pointer gives the sizes of its frames, with [`CodeBuilder::frame`].
///
/// ```
/// # let memory = [0x55, 0x48, 0x89, 0xe5, 0x5d, 0xc3];
/// let code = tickscope::Code::builder("fib", memory.as_ptr() as u64, memory.len())
///     .tier("optimized")
///     .source("fib.js", 1)
///     .bytes(&memory)
///     .line(4, 2)
///     .register()?;
/// # Ok::<(), tickscope::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "the code is retired when this is dropped; `keep` it if it lasts for good"]
pub struct Code {
    id: u64,
    /// This is empty after `keep`, so that dropping retires nothing.
    addresses: Range<u64>,
    frames: Frames,
}

/// The description of a piece of [`Code`] that is to be registered. Offsets are from the code's first byte.
#[derive(Clone, Debug)]
#[must_use = "nothing happens until `register` is called"]
pub struct CodeBuilder {
    address: u64,
    length: u64,
    info: CodeInfo,
    frames: Frames,
}

/// Memory from which a runtime allocates code. An address in it that no [`Code`] claims shows as collected.
/// Dropping this value withdraws the declaration.
#[derive(Debug)]
#[must_use = "the heap is forgotten when this is dropped"]
pub struct CodeHeap(#[allow(dead_code, reason = "it acts when dropped")] Code);

fn checked_range(address: u64, length: u64) -> Result<Range<u64>> {
    if length == 0 {
        return Err(Error::invalid("the range of addresses is empty; give a length of at least 1"));
    }
    match address.checked_add(length) {
        Some(end @ ..=MAX_ADDRESS) => Ok(address..end),
        _ => Err(Error::invalid(format!(
            "{length} bytes at {address:#x} are outside the address space; check both"
        ))),
    }
}

impl Code {
    /// Begins to describe `length` bytes of code at `address`. The memory is read only by a
    /// [`CodeLog`](crate::CodeLog) that needs the bytes and was not given them, and in a way that cannot fault.
    pub fn builder(name: &str, address: u64, length: usize) -> CodeBuilder {
        let info = CodeInfo { name: name.into(), ..CodeInfo::default() };
        CodeBuilder { address, length: length as u64, info, frames: Frames::default() }
    }

    /// Returns the addresses that the code occupies.
    pub fn addresses(&self) -> Range<u64> {
        self.addresses.clone()
    }

    /// Reports that the code has moved to `address`. Call this before the code runs there. Any code that it now
    /// overlaps is retired.
    ///
    /// This fails if other code has been registered over this code.
    pub fn move_to(&mut self, address: u64) -> Result<()> {
        let addresses = checked_range(address, self.addresses.end - self.addresses.start)?;
        if !IS_SUPPORTED {
            self.addresses = addresses;
            return Ok(());
        }
        let mut change = CodeChange::begin();
        let notice = Move { id: self.id, time_ns: sys::now_ns(), from: self.addresses.start, to: address };
        if change.catalog().code_in(self.addresses.clone()).all(|placed| placed.id != self.id) {
            return Err(Error::invalid("other code has been registered over this code; register it anew"));
        }
        change.queue_events(addresses.clone(), |id| id != self.id, notice.time_ns, EventKind::Retired);
        change.catalog().relocate(&notice);
        change.queue_events(addresses.clone(), |_| true, notice.time_ns, EventKind::MovedFrom(notice.from));
        registry::publish(&notice);
        Frames::default().apply(&self.addresses);
        self.frames.apply(&addresses);
        self.addresses = addresses;
        Ok(())
    }

    /// Leaves the code registered until other code is registered over it.
    pub fn keep(mut self) {
        self.addresses = 0..0;
    }
}

impl Drop for Code {
    fn drop(&mut self) {
        if self.addresses.is_empty() || !IS_SUPPORTED || locked::are_abandoned() {
            return;
        }
        let mut change = CodeChange::begin();
        let notice = Retire { id: self.id, time_ns: sys::now_ns(), start: self.addresses.start };
        change.queue_events(self.addresses.clone(), |id| id == self.id, notice.time_ns, EventKind::Retired);
        if change.catalog().retire(&notice) {
            registry::publish(&notice);
            if !self.frames.is_empty() {
                Frames::default().apply(&self.addresses);
            }
        }
    }
}

impl CodeBuilder {
    /// Names the compiler that made the code, such as `baseline`. Reports merge the tiers of a function unless asked
    /// not to.
    pub fn tier(mut self, tier: &str) -> Self {
        tier.clone_into(&mut self.info.tier);
        self
    }

    /// Sets the code's source file and first line. Code and [`Function`](crate::Function)s that have the same name,
    /// file and first line count as one function.
    pub fn source(mut self, file: &str, line: u32) -> Self {
        self.info.file = file.into();
        self.info.line = line;
        self
    }

    /// Gives the machine code, which is copied. A recording keeps the bytes if the code is sampled.
    pub fn bytes(mut self, bytes: &[u8]) -> Self {
        self.info.bytes = bytes.into();
        self
    }

    /// Gives the offset of the code's `push rbp` or `stp x29, x30`, if other instructions come first.
    pub fn prologue_offset(self, offset: u32) -> Self {
        self.frameless(0..offset)
    }

    /// Marks instructions at which the code has no frame, and its return address is at the top of the stack, or on
    /// aarch64 in `x30`: all of a stub, or what lies between `pop rbp` and a tail call. The prologue and `ret` are
    /// recognised without this.
    pub fn frameless(mut self, offsets: Range<u32>) -> Self {
        if !offsets.is_empty() {
            self.frames.frameless.push(offsets);
        }
        self
    }

    /// For code that keeps no frame pointer: gives its frame from the instruction at `offset` up to the next such
    /// offset. Call this for the instruction after each one that moves the stack pointer. Before the first, the frame is
    /// empty.
    pub fn frame(mut self, offset: u32, layout: FrameLayout) -> Self {
        self.frames.layouts.push((offset, layout));
        self
    }

    /// Maps the code from `offset` up to the next mapped offset to a line of the innermost function there.
    pub fn line(mut self, offset: u32, line: u32) -> Self {
        self.info.lines.push((offset, line));
        self
    }

    /// Declares a function that is inlined at these offsets, and the line that calls it. Ranges can nest; of two equal
    /// ranges, the one given first is the outer.
    pub fn inlined(mut self, offsets: Range<u32>, name: &str, file: &str, call_line: u32) -> Self {
        self.info.inlined.push(Inlined {
            start: offsets.start,
            end: offsets.end,
            name: name.into(),
            file: file.into(),
            call_line,
        });
        self
    }

    /// Registers the code. Call this before the code runs. Any code that it overlaps is retired.
    pub fn register(mut self) -> Result<Code> {
        let addresses = checked_range(self.address, self.length)?;
        self.frames.layouts.sort_by_key(|&(offset, _)| offset);
        self.info.lines.sort_by_key(|&(offset, _)| offset);
        self.info.inlined.sort_by_key(|inlined| (inlined.start, std::cmp::Reverse(inlined.end)));
        self.check().map_err(|problem| {
            Error::invalid(format!("cannot register '{:.80}': {problem}", self.info.name))
        })?;

        let Self { address: start, length, info, frames } = self;
        let id = registry::next_id();
        if !IS_SUPPORTED {
            return Ok(Code { id, addresses, frames });
        }
        let mut change = CodeChange::begin();
        let is_code = !info.is_heap;
        if is_code {
            frames.apply(&addresses);
        }
        let notice = Register { id, time_ns: sys::now_ns(), start, length, info };
        registry::publish(&notice);
        let time_ns = notice.time_ns;
        change.queue_events(addresses.clone(), |_| is_code, time_ns, EventKind::Retired);
        change.catalog().register(notice);
        change.queue_events(addresses.clone(), |_| is_code, time_ns, EventKind::Created);
        Ok(Code { id, addresses, frames })
    }

    fn check(&self) -> Result<(), &'static str> {
        let CodeInfo { is_heap, name, tier, file, lines, inlined, bytes, .. } = &self.info;
        let ends = self.frames.ends().chain(inlined.iter().map(|inlined| inlined.end));
        let tables = 12 * lines.len()
            + inlined.iter().map(|inlined| 24 + inlined.name.len() + inlined.file.len()).sum::<usize>();
        if !is_heap && self.length > MAX_CODE_BYTES {
            return Err("it is over 4 GiB long; check its length");
        }
        if name.len() + tier.len() + file.len() + bytes.len() + tables > MAX_DESCRIPTION_BYTES {
            return Err(
                "its bytes, names and tables are over 128 MiB; leave out the bytes, or register it in parts",
            );
        }
        if !bytes.is_empty() && bytes.len() as u64 != self.length {
            return Err("its bytes are not as many as its length; give all of them or none");
        }
        if ends.chain(lines.last().map(|&(offset, _)| offset)).any(|end| u64::from(end) > self.length) {
            return Err("an offset is beyond its end; give offsets from its first byte");
        }
        // The ends of the inlined ranges that enclose the current one, outermost first.
        let mut open_ends = Vec::new();
        for &Inlined { start, end, .. } in inlined {
            open_ends.truncate(open_ends.partition_point(|&open| open > start));
            if start >= end || open_ends.last().is_some_and(|&open| open < end) {
                return Err("an inlined range is empty or partly overlaps another; ranges have to nest");
            }
            open_ends.push(end);
        }
        self.frames.check()
    }
}

impl CodeHeap {
    /// Declares `length` bytes at `address` to be a code heap. Any code heap that they overlap is forgotten.
    pub fn declare(address: u64, length: usize) -> Result<Self> {
        let mut builder = Code::builder("", address, length);
        builder.info.is_heap = true;
        builder.register().map(Self)
    }
}
