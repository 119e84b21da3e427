//! Decoding perf's records, as `perf_event_open(2)` lays them out for the fields that `sampling.rs` asks for.

use std::ops::Range;

use tickscope_unwind::Registers;

use super::registers::{self, PERF_WORDS};
use super::ring::RawRecord;

// The kinds of record.
const LOST: u32 = 2;
const COMM: u32 = 3;
const EXIT: u32 = 4;
const FORK: u32 = 7;
const SAMPLE: u32 = 9;
const MMAP2: u32 = 10;
const SWITCH: u32 = 14;

// A record's flags.
const MODE_MASK: u16 = 7;
const MODE_KERNEL: u16 = 1;
const COMM_IS_EXEC: u16 = 1 << 13;
const SWITCH_IS_OUT: u16 = 1 << 13;
const SWITCH_IS_PREEMPTION: u16 = 1 << 14;

const ABI_64: u64 = 2;
/// From here up, a word of a call chain says whose addresses follow.
const FIRST_CHAIN_MARK: u64 = -4095_i64 as u64;
/// Every record but a sample ends with the ids of the process and the thread, the time, and the event's id.
const TRAILER_WORDS: usize = 3;

pub struct PerfRecord<'a> {
    pub pid: u32,
    pub tid: u32,
    pub time_ns: u64,
    pub kind: RecordKind<'a>,
}

pub enum RecordKind<'a> {
    Sample {
        /// The processor, and the id of the event that was opened, of which the thread's may be an inherited copy.
        cpu: usize,
        event: u64,
        /// The nanoseconds or the events that it stands for.
        weight: u64,
        is_in_kernel: bool,
        stack: StackCopy<'a>,
    },
    Mapping(CodeMapping),
    /// The thread has a new name, perhaps because the process has begun another program.
    Name {
        name: Vec<u8>,
        is_exec: bool,
    },
    /// The thread is new, and so is the process if `parent` is another.
    Fork {
        parent: u32,
        parent_tid: u32,
    },
    Exit,
    /// The thread has been given a processor.
    SwitchIn,
    SwitchOut {
        is_preempted: bool,
    },
    /// So many records did not fit.
    Lost(u64),
}

/// Executable memory that a process has mapped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CodeMapping {
    pub addresses: Range<u64>,
    pub offset: u64,
    /// It is zero for anonymous memory.
    pub inode: u64,
    /// As the process sees it. It ends with ` (deleted)` if the file has been.
    pub path: Vec<u8>,
}

/// A thread's user registers, and the part of its stack from the stack pointer on that the kernel copied.
#[derive(Clone, Copy)]
pub struct StackCopy<'a> {
    record: RawRecord<'a>,
    /// The word offsets of the call chain's length, and of the registers' ABI, which follows the chain.
    chain: usize,
    abi: usize,
}

impl<'a> StackCopy<'a> {
    /// `None` if the thread has no 64-bit user registers.
    fn at(record: RawRecord<'a>, chain: usize) -> Option<Self> {
        let abi = chain + 1 + (record.word(chain) as usize).min(record.words());
        (record.word(abi) == ABI_64).then_some(Self { record, chain, abi })
    }

    /// The kernel's own stack, leaf first: the address that was running, and then return addresses.
    pub fn kernel_addresses(self) -> impl Iterator<Item = u64> {
        let words = (self.chain + 1..self.abi).map(move |index| self.record.word(index));
        words.filter(|address| (1 << 63..FIRST_CHAIN_MARK).contains(address))
    }

    pub fn registers(self) -> Registers {
        registers::from_perf(&std::array::from_fn(|index| self.record.word(self.abi + 1 + index)))
    }

    /// Fills `bytes`, and returns whether the stack may go on beyond them.
    pub fn read(self, bytes: &mut Vec<u8>) -> bool {
        bytes.clear();
        let size = self.abi + 1 + PERF_WORDS;
        let (first, room) = (size + 1, self.record.word(size) as usize / 8);
        if room == 0 {
            return false;
        }
        let filled = (self.record.word(first + room) as usize / 8).min(room);
        self.record.append_bytes(first..first + filled, bytes);
        filled == room
    }
}

fn halves(word: u64) -> (u32, u32) {
    (word as u32, (word >> 32) as u32)
}

pub(super) fn time_of(record: RawRecord<'_>) -> u64 {
    record.word(if record.kind() == SAMPLE { 2 } else { record.words().saturating_sub(2) })
}

/// The C string that runs from a word up to the record's trailer.
fn text_from(record: RawRecord<'_>, first: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    record.append_bytes(first..record.words().saturating_sub(TRAILER_WORDS), &mut bytes);
    bytes.truncate(bytes.iter().position(|&byte| byte == 0).unwrap_or(bytes.len()));
    bytes
}

/// `None` for a record that is of no use, such as a sample of a thread that has no 64-bit user registers. Without a
/// `fixed_weight`, each sample has its own.
pub(super) fn decode(record: RawRecord<'_>, cpu: usize, fixed_weight: Option<u64>) -> Option<PerfRecord<'_>> {
    let (mut pid, mut tid) = halves(record.word(1));
    let kind = match record.kind() {
        SAMPLE => RecordKind::Sample {
            cpu,
            event: record.word(3),
            weight: fixed_weight.unwrap_or(record.word(4)),
            is_in_kernel: record.flags() & MODE_MASK == MODE_KERNEL,
            stack: StackCopy::at(record, 4 + usize::from(fixed_weight.is_none()))?,
        },
        MMAP2 => RecordKind::Mapping(CodeMapping {
            addresses: record.word(2)..record.word(2).saturating_add(record.word(3)),
            offset: record.word(4),
            inode: record.word(6),
            path: text_from(record, 9),
        }),
        COMM => RecordKind::Name { name: text_from(record, 2), is_exec: record.flags() & COMM_IS_EXEC != 0 },
        FORK | EXIT => {
            let (parent, parent_tid);
            (pid, parent) = halves(record.word(1));
            (tid, parent_tid) = halves(record.word(2));
            if record.kind() == FORK { RecordKind::Fork { parent, parent_tid } } else { RecordKind::Exit }
        }
        SWITCH if record.flags() & SWITCH_IS_OUT == 0 => RecordKind::SwitchIn,
        SWITCH => RecordKind::SwitchOut { is_preempted: record.flags() & SWITCH_IS_PREEMPTION != 0 },
        LOST => RecordKind::Lost(record.word(2)),
        _ => return None,
    };
    Some(PerfRecord { pid, tid, time_ns: time_of(record), kind })
}
