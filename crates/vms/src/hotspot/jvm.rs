//! The JVM as one sample sees it, with what earlier samples have worked out.
//!
//! The file holds no pointers, and the library fills in its tables as it is loaded. So the first sample that finds the JVM
//! started reads them into [`Target::tables`].

use core::ops::Range;

use tickscope_reader::{Fields, Memo, Notes, Tables, Target, Thread};

use super::tables::{self, ROWS, Row, Values};

/// The words of [`Target::tables`] after those of the rows.
#[derive(Clone, Copy)]
pub enum Known {
    Stage = ROWS as isize,
    /// Where Java's methods return to when native code has called them.
    CallStubReturn,
    /// These two are zero until a sample has met the interpreter.
    InterpreterStart,
    InterpreterEnd,
    /// The address of `StubCodeDesc::_list`, once it has been looked for.
    StubList,
    /// The options that shape objects, once they have been read.
    ObjectOptions,
    /// Four words for each code heap follow.
    FirstHeap,
}

/// The words of [`Target::notes`].
#[derive(Clone, Copy)]
pub enum Note {
    /// A digest of the last caller that a step from a Java frame gave.
    JavaCaller,
    /// The pthread key of the current `Thread`.
    ThreadKey,
    /// The `JavaThread` that was last found to hold a monitor.
    LastHolder,
}

const MAX_HEAPS: usize = 4;
const HEAP_WORDS: usize = 4;
const _: () = assert!(Known::FirstHeap as usize + MAX_HEAPS * HEAP_WORDS <= size_of::<Tables>() / 8);

/// The values of [`Known::Stage`] after zero.
const READY: u64 = 1;
const REFUSED: u64 = 2;

/// One part of the code cache. It never moves.
#[derive(Clone)]
pub struct Heap {
    pub reserved: Range<u64>,
    pub segment_map: u64,
    pub segment_shift: u32,
}

pub struct Jvm<'a> {
    pub thread: &'a dyn Thread,
    /// The version of Java, such as 17.
    pub release: u16,
    pub memo: &'a mut Memo,
    notes: &'a mut Notes,
    tables: &'a mut Tables,
}

impl<'a> Jvm<'a> {
    /// `None` until the JVM has set up its code cache, and for good if its tables lack something.
    #[inline]
    pub fn new(target: &'a mut Target<'_>) -> Option<Self> {
        if target.tables.get(Known::Stage as usize) != Some(&READY) {
            Self::prepare(target)?;
        }
        Some(Self::unprepared(target))
    }

    pub fn is_refused(target: &Target<'_>) -> bool {
        target.tables.get(Known::Stage as usize) == Some(&REFUSED)
    }

    #[inline]
    fn unprepared(target: &'a mut Target<'_>) -> Self {
        let Target { thread, version, notes, tables, memo, .. } = target;
        Self { thread: *thread, release: version.major, memo, notes, tables }
    }

    #[cold]
    fn prepare(target: &mut Target<'_>) -> Option<()> {
        if Self::is_refused(target) {
            return None;
        }
        let exports = target.layout();
        let mut jvm = Jvm::unprepared(target);
        // The tables are whole by the time that the call stub is generated. A first reading finds out where to see that.
        if jvm.get(Row::CallStubReturn).is_none_or(|address| address == 0) {
            tables::read(jvm.thread, exports, jvm.values()?)?;
        }
        let call_stub_return = jvm.u64(0, Row::CallStubReturn)?;
        if call_stub_return == 0 {
            // The stub that asks for the processor's features runs before then, and is slow under a hypervisor.
            return jvm.read_heaps();
        }
        tables::read(jvm.thread, exports, jvm.values()?)?;
        if !tables::has_required_rows(jvm.values()?) {
            jvm.learn(Known::Stage, REFUSED);
            return None;
        }
        jvm.read_heaps()?;
        jvm.learn(Known::CallStubReturn, call_stub_return);
        jvm.learn(Known::Stage, READY);
        Some(())
    }

    fn values(&mut self) -> Option<&mut Values> {
        self.tables.first_chunk_mut()
    }

    fn read_heaps(&mut self) -> Option<()> {
        let (list, count) = match self.get(Row::OnlyHeap) {
            Some(variable) => (variable, 1),
            None => {
                let array = self.pointer(0, Row::Heaps)?;
                (self.pointer(array, Row::ArrayData)?, self.u32(array, Row::ArrayLength)? as usize)
            }
        };
        for index in 0..count.min(MAX_HEAPS) {
            let heap = self.thread.pointer_at(list, (index as u64).wrapping_mul(8))?;
            let memory = self.address(heap, Row::HeapMemory)?;
            let words = [
                self.pointer(memory, Row::SpaceStart)?,
                self.pointer(memory, Row::SpaceEnd)?,
                self.pointer(self.address(heap, Row::HeapSegmentMap)?, Row::SpaceStart)?,
                self.u32(heap, Row::HeapSegmentShift)?.into(),
            ];
            *self.tables.get_mut(Known::FirstHeap as usize..)?.as_chunks_mut().0.get_mut(index)? = words;
        }
        Some(())
    }

    /// The code heap that has this address.
    #[inline]
    pub fn heap_at(&self, address: u64) -> Option<Heap> {
        let heaps = self.tables.get(Known::FirstHeap as usize..)?.as_chunks::<HEAP_WORDS>().0;
        let &[start, end, segment_map, shift] =
            heaps.iter().take(MAX_HEAPS).find(|&&[start, end, ..]| (start..end).contains(&address))?;
        Some(Heap { reserved: start..end, segment_map, segment_shift: shift as u32 })
    }

    #[inline]
    pub fn is_generated(&self, address: u64) -> bool {
        self.heap_at(address).is_some()
    }

    #[inline]
    pub fn known(&self, what: Known) -> u64 {
        self.tables.get(what as usize).copied().unwrap_or(0)
    }

    pub fn learn(&mut self, what: Known, value: u64) {
        if let Some(word) = self.tables.get_mut(what as usize) {
            *word = value;
        }
    }

    /// The memo's word for this key. If it has none, `work_out` is asked.
    #[inline]
    pub fn remembered(&mut self, key: u64, work_out: impl FnOnce(&mut Self) -> Option<u64>) -> Option<u64> {
        if let Some(word) = self.memo.get(key) {
            return Some(word);
        }
        let word = work_out(self)?;
        self.memo.put(key, word);
        Some(word)
    }

    #[inline]
    pub fn noted(&self, note: Note) -> u64 {
        self.notes.get(note as usize).copied().unwrap_or(0)
    }

    #[inline]
    pub fn note(&mut self, note: Note, value: u64) {
        if let Some(word) = self.notes.get_mut(note as usize) {
            *word = value;
        }
    }

    /// A row's offset, size or address, if this JVM has it.
    #[inline]
    pub fn get(&self, row: Row) -> Option<u64> {
        self.tables.get(row as usize)?.checked_sub(1)
    }

    /// The address of a field of `object`, or for a size, of what follows it. For a static field, `object` is zero here and
    /// in the methods below.
    #[inline]
    pub fn address(&self, object: u64, row: Row) -> Option<u64> {
        object.checked_add(self.get(row)?)
    }

    #[inline]
    pub fn u8(&self, object: u64, row: Row) -> Option<u8> {
        self.thread.u8_at(object, self.get(row)?)
    }

    #[inline]
    pub fn u16(&self, object: u64, row: Row) -> Option<u16> {
        self.thread.u16_at(object, self.get(row)?)
    }

    #[inline]
    pub fn u32(&self, object: u64, row: Row) -> Option<u32> {
        self.thread.u32_at(object, self.get(row)?)
    }

    #[inline]
    pub fn u64(&self, object: u64, row: Row) -> Option<u64> {
        self.thread.u64_at(object, self.get(row)?)
    }

    #[inline]
    pub fn pointer(&self, object: u64, row: Row) -> Option<u64> {
        self.thread.pointer_at(object, self.get(row)?)
    }

    /// `base` plus a field of `object` that is a signed 32-bit offset.
    #[inline]
    pub fn offset_from(&self, base: u64, object: u64, row: Row) -> Option<u64> {
        base.checked_add_signed((self.u32(object, row)? as i32).into())
    }
}
