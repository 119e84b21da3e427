//! What differs between Ruby's versions. Offsets that all of them share are constants beside the code that reads them.
//!
//! The offsets hold for x86-64 and aarch64.

use tickscope_reader::Version;

/// Where a class keeps its name, and a singleton class the object that it belongs to.
#[derive(Clone, Copy)]
pub enum ClassFields {
    /// In hidden instance variables, in a hash table.
    Table,
    /// In hidden instance variables, in an array that the class's shape describes.
    Shape,
    Direct {
        name: u64,
        attached: u64,
    },
}

/// Where a thread's `pthread_t` is.
#[derive(Clone, Copy)]
pub enum Handle {
    InThread(u64),
    InNativeThread(u64),
}

pub struct Offsets {
    pub nil: u64,
    pub undef: u64,
    /// `rb_execution_context_t.machine`
    pub context_machine: u64,
    /// `rb_thread_t.ec`
    pub thread_context: u64,
    /// `rb_thread_t.name`, at its lowest. It is a word later on aarch64, and another from 4.0.6.
    pub thread_name: u64,
    pub thread_handle: Handle,
    pub control_frame_bytes: u64,
    /// `rb_iseq_constant_body.insns_info`
    pub body_line_table: u64,
    /// `rb_iseq_constant_body.parent_iseq`
    pub body_parent: u64,
    pub is_first_line_tagged: bool,
    /// Objects have one size, so a short string's length is in its flags, and an array embeds three elements at most.
    pub has_fixed_slots: bool,
    /// Instructions that call no method advance the position when they end, and not when they begin.
    pub advances_late: bool,
    pub singleton_flag: u64,
    pub class_fields: ClassFields,
}

const RUBY_3_1: Offsets = Offsets {
    nil: 0x08,
    undef: 0x34,
    context_machine: 144,
    thread_context: 40,
    thread_name: 352,
    thread_handle: Handle::InThread(80),
    control_frame_bytes: 64,
    body_line_table: 120,
    body_parent: 168,
    is_first_line_tagged: true,
    has_fixed_slots: true,
    advances_late: true,
    singleton_flag: 1 << 12,
    class_fields: ClassFields::Table,
};

const RUBY_3_2: Offsets = Offsets {
    nil: 0x04,
    undef: 0x24,
    context_machine: 152,
    thread_context: 48,
    thread_name: 304,
    thread_handle: Handle::InNativeThread(8),
    body_line_table: 112,
    body_parent: 160,
    is_first_line_tagged: false,
    has_fixed_slots: false,
    class_fields: ClassFields::Shape,
    ..RUBY_3_1
};

const RUBY_3_3: Offsets = Offsets {
    thread_name: 432,
    thread_handle: Handle::InNativeThread(16),
    control_frame_bytes: 56,
    advances_late: false,
    class_fields: ClassFields::Direct { name: 152, attached: 128 },
    ..RUBY_3_2
};

const RUBY_3_4: Offsets =
    Offsets { context_machine: 144, thread_name: 448, singleton_flag: 1 << 13, ..RUBY_3_3 };

const RUBY_4_0: Offsets = Offsets {
    context_machine: 176,
    body_parent: 168,
    class_fields: ClassFields::Direct { name: 152, attached: 136 },
    ..RUBY_3_4
};

impl Offsets {
    pub fn of(version: Version) -> Option<&'static Self> {
        match (version.major, version.minor) {
            (3, 1) => Some(&RUBY_3_1),
            (3, 2) => Some(&RUBY_3_2),
            (3, 3) => Some(&RUBY_3_3),
            (3, 4) => Some(&RUBY_3_4),
            (4, 0) => Some(&RUBY_4_0),
            _ => None,
        }
    }
}
