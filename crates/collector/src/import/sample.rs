//! Decoding a sample, as `perf_event_open(2)` lays it out. The reader of perf's format gets a group's counts wrong, and
//! drops them.

use linux_perf_data::linux_perf_event_reader::{BranchSampleFormat, RecordParseInfo, SampleFormat};
use tickscope_symbols::Kernel;

use super::fields::Fields;

// The bits of `read_format`.
const READ_TIMES: u64 = 0b11;
const READ_ID: u64 = 1 << 2;
const READ_GROUP: u64 = 1 << 3;
const READ_LOST: u64 = 1 << 4;

// The words of a call chain that say whose addresses follow.
const FIRST_MARK: u64 = -4095_i64 as u64;
const MARK_KERNEL: u64 = -128_i64 as u64;
const MARK_USER: u64 = -512_i64 as u64;

// The modes in a record's flags.
const MODE_MASK: u16 = 7;
const MODE_KERNEL: u16 = 1;
const MODE_USER: u16 = 2;

const ABI_64: u64 = 2;

pub(super) fn is_of_kernel(flags: u16) -> bool {
    flags & MODE_MASK == MODE_KERNEL
}

#[derive(Default)]
pub(super) struct Sample<'a> {
    pub pid: u32,
    pub tid: u32,
    pub period: Option<u64>,
    pub is_in_kernel: bool,
    /// With `:S`, the id and the running total of each event in the group.
    pub counts: Vec<(u64, u64)>,
    /// The two parts of the stack as perf walked them, each leaf first. The first address was running, and the others are
    /// return addresses.
    pub kernel: Vec<u64>,
    pub user: Vec<u64>,
    pub copy: Option<StackCopy<'a>>,
}

/// What `--call-graph dwarf` records.
pub(super) struct StackCopy<'a> {
    /// A bit for each register that has a value, by perf's numbers.
    mask: u64,
    values: &'a [[u8; 8]],
    pub is_64_bit: bool,
    /// From the stack pointer on.
    pub bytes: &'a [u8],
    /// The stack may go on beyond them.
    pub is_cut: bool,
}

impl StackCopy<'_> {
    pub fn register(&self, number: u32) -> Option<u64> {
        let index = (self.mask & ((1 << number) - 1)).count_ones();
        let value = self.values.get(index as usize).filter(|_| self.mask >> number & 1 == 1)?;
        Some(u64::from_le_bytes(*value))
    }
}

impl<'a> Sample<'a> {
    /// `None` if the record is too short for its fields.
    pub fn parse(body: &'a [u8], flags: u16, info: &RecordParseInfo, read_format: u64) -> Option<Self> {
        let (mut fields, has) = (Fields(body), |field| info.sample_format.contains(field));
        let mut word = |field| if has(field) { fields.u64().map(Some) } else { Some(None) };
        word(SampleFormat::IDENTIFIER)?;
        let (address, ids) = (word(SampleFormat::IP)?, word(SampleFormat::TID)?.unwrap_or(0));
        for field in [
            SampleFormat::TIME,
            SampleFormat::ADDR,
            SampleFormat::ID,
            SampleFormat::STREAM_ID,
            SampleFormat::CPU,
        ] {
            word(field)?;
        }
        let (period, mode) = (word(SampleFormat::PERIOD)?, flags & MODE_MASK);
        let mut sample = Self {
            pid: ids as u32,
            tid: (ids >> 32) as u32,
            period,
            is_in_kernel: mode != MODE_USER,
            ..Self::default()
        };
        if has(SampleFormat::READ) {
            sample.read_counts(&mut fields, read_format)?;
        }
        if has(SampleFormat::CALLCHAIN) {
            let length = fields.u64()?;
            sample.split_chain(fields.words(length)?);
        }
        match mode {
            MODE_USER if sample.user.is_empty() => sample.user.extend(address.filter(could_be_user_code)),
            MODE_KERNEL if sample.kernel.is_empty() => sample.kernel.extend(address),
            _ => {}
        }
        if has(SampleFormat::RAW) {
            let size = fields.u32()?;
            fields.bytes(size.into())?;
        }
        if has(SampleFormat::BRANCH_STACK) {
            let index_words = info.branch_sample_format.contains(BranchSampleFormat::HW_INDEX).into();
            let count = fields.u64()?;
            fields.words(count.checked_mul(3)?.checked_add(index_words)?)?;
        }
        if has(SampleFormat::REGS_USER | SampleFormat::STACK_USER) {
            sample.read_copy(&mut fields, info.sample_regs_user)?;
        }
        Some(sample)
    }

    fn read_counts(&mut self, fields: &mut Fields<'_>, format: u64) -> Option<()> {
        // The times follow a single event's total, and a group's count of events.
        let first = fields.u64()?;
        fields.words((format & READ_TIMES).count_ones().into())?;
        let is_group = format & READ_GROUP != 0;
        for _ in 0..if is_group { first } else { 1 } {
            let total = if is_group { fields.u64()? } else { first };
            if format & READ_ID != 0 {
                self.counts.push((fields.u64()?, total));
            }
            fields.words((format & READ_LOST != 0).into())?;
        }
        Some(())
    }

    /// Only the marks tell a 32-bit kernel's addresses from the user's. A hypervisor's and a virtual machine's are left out.
    fn split_chain(&mut self, chain: &[[u8; 8]]) {
        let mut owner = if self.is_in_kernel { MARK_KERNEL } else { MARK_USER };
        for word in chain.iter().copied().map(u64::from_le_bytes) {
            match owner {
                _ if word >= FIRST_MARK => owner = word,
                MARK_KERNEL if word != 0 => self.kernel.push(word),
                MARK_USER if could_be_user_code(&word) => self.user.push(word),
                _ => {}
            }
        }
    }

    fn read_copy(&mut self, fields: &mut Fields<'a>, mask: u64) -> Option<()> {
        // The kernel's own threads have no user registers.
        let abi = fields.u64()?;
        if abi != 0 {
            let values = fields.words(mask.count_ones().into())?;
            let room = fields.u64()?;
            let bytes = fields.bytes(room)?;
            let filled = if room == 0 { 0 } else { fields.u64()?.min(room) };
            let (is_64_bit, bytes) = (abi == ABI_64, &bytes[..filled as usize]);
            self.copy = Some(StackCopy { mask, values, is_64_bit, bytes, is_cut: filled == room });
        }
        Some(())
    }
}

/// perf follows whatever is in the place of a frame pointer.
fn could_be_user_code(address: &u64) -> bool {
    (1..Kernel::FIRST_ADDRESS).contains(address)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_32_bit_kernel_s_addresses_are_known_by_their_mark() {
        let mut sample = Sample { is_in_kernel: true, ..Sample::default() };
        sample.split_chain(
            &[MARK_KERNEL, 0xc100_0010, 0xc100_0200, MARK_USER, 0xb7f0_0000, 0x804_8000]
                .map(u64::to_le_bytes),
        );
        assert_eq!(
            (sample.kernel, sample.user),
            (vec![0xc100_0010, 0xc100_0200], vec![0xb7f0_0000, 0x804_8000])
        );
    }
}
