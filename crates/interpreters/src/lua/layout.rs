//! Where each version keeps its fields, from `lstate.h`, `lobject.h` and `lopcodes.h`. They are the same on x86-64 and
//! on aarch64, and with `LUA_32BITS`.

use tickscope_reader::{Version, layout};

layout! {
    /// The extent of `luaV_execute`.
    pub struct LuaLayout {
        execute_start,
        execute_end,
    }
}

/// The size of a value, and so of a slot of the stack.
pub const VALUE_BYTES: u64 = 16;
/// Where a value and an object both have their type.
pub const TAG: u64 = 8;
pub const INSTRUCTION_BYTES: u64 = 4;

pub struct Offsets {
    pub minor: u16,
    /// While the stack is being reallocated, calls hold offsets into it and not pointers.
    pub has_relative_slots: bool,
    pub state: StateOffsets,
    pub call: CallOffsets,
    /// In a Lua closure. A C closure has its function there.
    pub closure_proto: u64,
    pub proto: ProtoOffsets,
    pub opcodes: Opcodes,
}

/// `lua_State`.
pub struct StateOffsets {
    pub status: u64,
    pub global: u64,
    pub call: u64,
    pub stack: u64,
    pub error_jump: u64,
    /// A pointer in 5.1, and the structure itself later.
    pub base_call: u64,
    /// The main thread and the global state are one block. This is how far the second is from the first.
    pub main_to_global: i64,
}

/// `CallInfo`.
pub struct CallOffsets {
    pub bytes: u64,
    pub function: u64,
    /// From 5.4 there is none, and the registers begin just after the function.
    pub base: Option<u64>,
    pub saved_pc: u64,
    /// An aligned word that has `callstatus` in it, or `tailcalls` in 5.1.
    pub flags: u64,
    pub tail_call: u32,
    /// `CIST_FRESH`, or in 5.2 its opposite, `CIST_REENTRY`.
    pub entry: u32,
}

/// `Proto`.
pub struct ProtoOffsets {
    pub bytes: u64,
    pub tag: u8,
    pub code: u64,
    pub code_length: u64,
    pub constants: u64,
    pub constant_count: u64,
    pub lines: u64,
    pub locals: u64,
    pub local_count: u64,
    pub upvalues: u64,
    pub source: u64,
    /// The last line follows it.
    pub first_line: u64,
    pub parameter_count: u64,
    /// In the versions that move a variadic function up the stack, 5.4 on.
    pub is_vararg: Option<u64>,
}

pub struct Opcodes {
    pub get_upvalue: u8,
    /// `OP_GETGLOBAL` in 5.1, and `OP_GETTABUP` later.
    pub get_global: u8,
    /// `OP_GETTABLE` up to 5.3, and `OP_GETFIELD` later.
    pub get_field: u8,
    pub get_method: u8,
    /// `OP_EQ`, `OP_LT` and `OP_LE` follow it.
    pub jump: u8,
    /// `OP_TAILCALL` follows it.
    pub call: u8,
    pub call_iterator: u8,
    pub extra_argument: Option<u8>,
}

const LUA_5_1: Offsets = Offsets {
    minor: 1,
    has_relative_slots: false,
    state: StateOffsets {
        status: 10,
        global: 32,
        call: 40,
        stack: 64,
        error_jump: 168,
        base_call: 80,
        main_to_global: 184,
    },
    call: CallOffsets {
        bytes: 40,
        function: 8,
        base: Some(0),
        saved_pc: 24,
        flags: 36,
        tail_call: u32::MAX,
        entry: 0,
    },
    closure_proto: 32,
    proto: ProtoOffsets {
        bytes: 120,
        tag: 9,
        code: 24,
        code_length: 80,
        constants: 16,
        constant_count: 76,
        lines: 40,
        locals: 48,
        local_count: 92,
        upvalues: 56,
        source: 64,
        first_line: 96,
        parameter_count: 113,
        is_vararg: None,
    },
    opcodes: Opcodes {
        get_upvalue: 4,
        get_global: 5,
        get_field: 6,
        get_method: 11,
        jump: 22,
        call: 28,
        call_iterator: 33,
        extra_argument: None,
    },
};

const LUA_5_2: Offsets = Offsets {
    minor: 2,
    has_relative_slots: false,
    state: StateOffsets {
        status: 10,
        global: 24,
        call: 32,
        stack: 56,
        error_jump: 112,
        base_call: 128,
        main_to_global: 208,
    },
    call: CallOffsets {
        bytes: 64,
        function: 0,
        base: Some(48),
        saved_pc: 56,
        flags: 32,
        tail_call: 64 << 16,
        entry: 4 << 16,
    },
    closure_proto: 24,
    proto: ProtoOffsets {
        bytes: 128,
        tag: 9,
        code: 24,
        code_length: 88,
        constants: 16,
        constant_count: 84,
        lines: 40,
        locals: 48,
        local_count: 100,
        upvalues: 56,
        source: 72,
        first_line: 104,
        parameter_count: 120,
        is_vararg: None,
    },
    opcodes: Opcodes {
        get_upvalue: 5,
        get_global: 6,
        get_field: 7,
        get_method: 12,
        jump: 23,
        call: 29,
        call_iterator: 34,
        extra_argument: Some(39),
    },
};

const LUA_5_3: Offsets = Offsets {
    minor: 3,
    has_relative_slots: false,
    state: StateOffsets {
        status: 12,
        global: 24,
        call: 32,
        stack: 56,
        error_jump: 88,
        base_call: 96,
        main_to_global: 208,
    },
    call: CallOffsets {
        bytes: 72,
        function: 0,
        base: Some(32),
        saved_pc: 40,
        flags: 64,
        tail_call: 32 << 16,
        entry: 8 << 16,
    },
    closure_proto: 24,
    proto: ProtoOffsets {
        bytes: 120,
        tag: 9,
        code: 56,
        code_length: 24,
        constants: 48,
        constant_count: 20,
        lines: 72,
        locals: 80,
        local_count: 36,
        upvalues: 88,
        source: 104,
        first_line: 40,
        parameter_count: 10,
        is_vararg: None,
    },
    opcodes: Opcodes { jump: 30, call: 36, call_iterator: 41, extra_argument: Some(46), ..LUA_5_2.opcodes },
};

const LUA_5_4_2: Offsets = Offsets {
    minor: 4,
    has_relative_slots: false,
    state: StateOffsets {
        status: 10,
        global: 24,
        call: 32,
        stack: 48,
        error_jump: 80,
        base_call: 88,
        main_to_global: 192,
    },
    call: CallOffsets {
        bytes: 64,
        function: 0,
        base: None,
        saved_pc: 32,
        flags: 60,
        tail_call: 32 << 16,
        entry: 4 << 16,
    },
    closure_proto: 24,
    proto: ProtoOffsets {
        bytes: 128,
        tag: 10,
        code: 64,
        code_length: 24,
        constants: 56,
        constant_count: 20,
        lines: 88,
        locals: 104,
        local_count: 36,
        upvalues: 80,
        source: 112,
        first_line: 44,
        parameter_count: 10,
        is_vararg: Some(11),
    },
    opcodes: Opcodes {
        get_upvalue: 9,
        get_global: 11,
        get_field: 14,
        get_method: 20,
        jump: 56,
        call: 68,
        call_iterator: 76,
        extra_argument: Some(82),
    },
};

const LUA_5_4_3: Offsets = Offsets {
    state: StateOffsets { error_jump: 88, base_call: 96, main_to_global: 200, ..LUA_5_4_2.state },
    ..LUA_5_4_2
};

const LUA_5_4_5: Offsets = Offsets { has_relative_slots: true, ..LUA_5_4_3 };

const LUA_5_5: Offsets = Offsets {
    minor: 5,
    state: StateOffsets { status: 11, main_to_global: -1416, ..LUA_5_4_5.state },
    call: CallOffsets { tail_call: 1 << 22, entry: 1 << 16, ..LUA_5_4_5.call },
    opcodes: Opcodes { extra_argument: Some(84), ..LUA_5_4_5.opcodes },
    ..LUA_5_4_5
};

impl Offsets {
    /// The first releases of 5.2, 5.3 and 5.4 differ from the later ones, and are not known.
    pub fn of(version: Version) -> Option<&'static Self> {
        match (version.major, version.minor, version.patch) {
            (5, 1, 1..=5) => Some(&LUA_5_1),
            (5, 2, 1..=4) => Some(&LUA_5_2),
            (5, 3, 2..=6) => Some(&LUA_5_3),
            (5, 4, 2) => Some(&LUA_5_4_2),
            (5, 4, 3..=4) => Some(&LUA_5_4_3),
            (5, 4, 5..=8) => Some(&LUA_5_4_5),
            (5, 5, 0) => Some(&LUA_5_5),
            _ => None,
        }
    }
}
