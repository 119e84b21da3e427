//! The offsets of PHP's structures, and reading those that every part of the reader needs.

use core::ops::Range;

use tickscope_reader::{Architecture, Fields, Target, Thread, Version, could_be_pointer, layout};

layout! {
    /// Addresses in one copy of PHP. A symbol that it lacks is zero.
    pub struct PhpLayout {
        executor_globals,
        /// A thread-safe build has these two variables instead of `executor_globals`.
        executor_globals_id,
        executor_globals_offset,
        /// `zend_flf_functions`, from 8.4 on.
        frameless_functions,
        execute_ex,
        execute_ex_end,
        zend_execute,
        zend_execute_end,
        zend_call_function,
        zend_call_function_end,
        zend_generator_resume,
        zend_generator_resume_end,
        /// A build whose fibers use `makecontext` lacks this function.
        make_fcontext,
        make_fcontext_end,
        /// An address in `execute_ex` at which its native frame is complete. It is zero without global registers.
        after_prologue,
        /// On x86-64, the size of that frame with its return address. On aarch64, the offset of its frame record.
        frame_bytes,
    }
}

/// The offsets that differ between versions.
#[derive(Clone, Copy)]
pub struct Offsets {
    /// In `zend_executor_globals`.
    pub current_execute_data: u64,
    /// These three are in `zend_op_array`. `line_start` and `line_end` follow `filename`.
    last: usize,
    opcodes: usize,
    filename: usize,
    /// In `zend_generator`.
    pub generator_flags: u64,
}

impl Offsets {
    pub fn of(version: Version) -> Option<Self> {
        let (current_execute_data, last, opcodes, filename, generator_flags) =
            match (version.major, version.minor) {
                (8, 1) => (488, 68, 72, 144, 264),
                (8, 2) => (488, 80, 88, 152, 264),
                (8, 3) => (488, 76, 80, 144, 264),
                (8, 4) => (488, 96, 104, 168, 272),
                (8, 5) => (512, 96, 104, 168, 272),
                _ => return None,
            };
        Some(Self { current_execute_data, last, opcodes, filename, generator_flags })
    }
}

pub const OPLINE_BYTES: u64 = 32;

/// In `zend_execute_data.This.u1.type_info`.
const CALL_TOP: u32 = 1 << 17;
const CALL_GENERATOR: u32 = 1 << 24;

/// A `zend_execute_data`.
#[derive(Clone, Copy)]
pub struct ExecuteData {
    pub address: u64,
    pub opline: u64,
    /// In a generator's frame, this is the `zend_generator`.
    pub return_value: u64,
    pub function: u64,
    pub this: u64,
    pub call_info: u32,
    pub caller: u64,
}

impl ExecuteData {
    /// Whether C code called it.
    pub fn is_top(&self) -> bool {
        self.call_info & CALL_TOP != 0
    }

    pub fn is_generator(&self) -> bool {
        self.call_info & CALL_GENERATOR != 0
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FunctionType {
    Internal,
    User,
    Eval,
}

/// A `zend_function`. An internal one has zeros from `opcodes` on.
#[derive(Clone)]
pub struct ZendFunction {
    pub kind: FunctionType,
    flags: u32,
    /// Null for the code at the top of a file.
    pub name: u64,
    pub scope: u64,
    pub opcodes: Range<u64>,
    pub filename: u64,
    pub line_start: u32,
    pub line_end: u32,
}

impl ZendFunction {
    /// Whether it lies in opcache's shared memory, and never changes.
    pub fn is_immutable(&self) -> bool {
        self.flags & 1 << 7 != 0
    }

    /// Whether it was made for one call, on the way to `__call`, `__invoke` or the like.
    pub fn is_trampoline(&self) -> bool {
        self.flags & 1 << 18 != 0
    }

    /// The closure that `name(...)` makes is not anonymous: it has the flag `ZEND_ACC_FAKE_CLOSURE` as well.
    pub fn is_anonymous(&self) -> bool {
        self.flags & (1 << 22 | 1 << 23) == 1 << 22
    }

    pub fn has_opline(&self, address: u64) -> bool {
        self.opcodes.contains(&address)
            && address.wrapping_sub(self.opcodes.start).is_multiple_of(OPLINE_BYTES)
    }
}

/// A `zend_string`.
#[derive(Clone, Copy)]
pub struct ZendString {
    /// Zero until PHP first needs it.
    pub hash: u64,
    pub length: u64,
    pub bytes: u64,
}

fn word(bytes: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn half_word(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

/// One copy of PHP, as one thread sees it.
pub struct Vm<'a> {
    pub thread: &'a dyn Thread,
    pub version: Version,
    pub code: Range<u64>,
    pub layout: &'a PhpLayout,
    pub offsets: Offsets,
}

impl<'a> Vm<'a> {
    pub fn new(target: &Target<'a>, layout: &'a PhpLayout) -> Option<Self> {
        let Target { thread, version, .. } = *target;
        Some(Self { thread, version, code: target.code.clone(), layout, offsets: Offsets::of(version)? })
    }

    pub fn execute_ex(&self) -> Range<u64> {
        self.layout.execute_ex..self.layout.execute_ex_end
    }

    pub fn zend_execute(&self) -> Range<u64> {
        self.layout.zend_execute..self.layout.zend_execute_end
    }

    pub fn zend_call_function(&self) -> Range<u64> {
        self.layout.zend_call_function..self.layout.zend_call_function_end
    }

    pub fn zend_generator_resume(&self) -> Range<u64> {
        self.layout.zend_generator_resume..self.layout.zend_generator_resume_end
    }

    /// Whether an address is in one of the functions by which C code enters `execute_ex`.
    pub fn is_entry(&self, pc: u64) -> bool {
        [self.zend_execute(), self.zend_call_function(), self.zend_generator_resume()]
            .iter()
            .any(|entry| entry.contains(&pc))
    }

    pub fn has_global_registers(&self) -> bool {
        self.layout.after_prologue != 0
    }

    /// The registers in which the VM keeps its frame and its opline. C code that it calls may have put them to other uses.
    pub fn global_registers(&self) -> Option<(u64, u64)> {
        let (frame, opline) = match self.thread.architecture() {
            Architecture::X86_64 => (14, 15),
            Architecture::Aarch64 => (27, 28),
        };
        Some((self.thread.register(frame)?, self.thread.register(opline)?))
    }

    pub fn execute_data(&self, address: u64) -> Option<ExecuteData> {
        if !could_be_pointer(address) {
            return None;
        }
        let bytes: [u8; 56] = self.thread.bytes_at(address, 0)?;
        Some(ExecuteData {
            address,
            opline: word(&bytes, 0)?,
            return_value: word(&bytes, 16)?,
            function: word(&bytes, 24)?,
            this: word(&bytes, 32)?,
            call_info: half_word(&bytes, 40)?,
            caller: word(&bytes, 48)?,
        })
    }

    pub fn function(&self, address: u64) -> Option<ZendFunction> {
        if !could_be_pointer(address) {
            return None;
        }
        let common: [u8; 24] = self.thread.bytes_at(address, 0)?;
        let mut function = ZendFunction {
            kind: match common.first()? {
                1 => FunctionType::Internal,
                2 => FunctionType::User,
                4 => FunctionType::Eval,
                _ => return None,
            },
            flags: half_word(&common, 4)?,
            name: word(&common, 8)?,
            scope: word(&common, 16)?,
            opcodes: 0..0,
            filename: 0,
            line_start: 0,
            line_end: 0,
        };
        if function.kind != FunctionType::Internal {
            let Offsets { last, opcodes, filename, .. } = self.offsets;
            let code: [u8; 16] = self.thread.bytes_at(address, last as u64)?;
            let start = word(&code, opcodes.checked_sub(last)?)?;
            let length = u64::from(half_word(&code, 0)?).checked_mul(OPLINE_BYTES)?;
            function.opcodes = start..start.checked_add(length)?;
            let source: [u8; 16] = self.thread.bytes_at(address, filename as u64)?;
            function.filename = word(&source, 0)?;
            function.line_start = half_word(&source, 8)?;
            function.line_end = half_word(&source, 12)?;
        }
        Some(function)
    }

    /// `None` for a string that has been freed, since the allocator then overwrites its type.
    pub fn string(&self, address: u64) -> Option<ZendString> {
        const IS_STRING: u32 = 6;
        const GC_FLAGS: u32 = 0x3f0;
        if !could_be_pointer(address) {
            return None;
        }
        let header: [u8; 24] = self.thread.bytes_at(address, 0)?;
        if half_word(&header, 4)? & !GC_FLAGS != IS_STRING {
            return None;
        }
        Some(ZendString {
            hash: word(&header, 8)?,
            length: word(&header, 16)?,
            bytes: address.checked_add(24)?,
        })
    }

    /// The name of a `zend_class_entry`.
    pub fn class_name(&self, class: u64) -> Option<ZendString> {
        self.string(self.thread.u64_at(class, 8)?)
    }
}
