//! What differs between versions and builds of Perl. Offsets that never differ stand beside the code that reads them.

use tickscope_reader::{Version, layout};

layout! {
    pub struct PerlLayout {
        /// The address of `PL_thr_key`, or zero in a build without threads.
        thread_key,
        /// The address of `PL_curinterp`, which points to the process's first interpreter.
        first_interpreter,
        /// This and the seven fields after it are offsets in the interpreter. Without threads they are addresses.
        op,
        curcop,
        curstackinfo,
        top_env,
        main_cv,
        main_root,
        eval_root,
        compiling,
        /// The address of `PL_start_env`, or its offset likewise.
        start_env,
        /// The extents of the native functions that run ops, and of those that call them.
        runops_start,
        runops_end,
        debug_runops_start,
        debug_runops_end,
        run_start,
        run_end,
        parse_start,
        parse_end,
        call_start,
        call_end,
        eval_start,
        eval_end,
        overload_start,
        overload_end,
    }
}

impl PerlLayout {
    pub fn has_threads(&self) -> bool {
        self.thread_key != 0
    }
}

/// How an op leads to the first slab of the code that it was compiled in.
#[derive(Clone, Copy)]
pub enum Slabs {
    /// The word before the op points to it.
    Pointer,
    /// The op's slot holds its distance from its own slab, less a header of this many bytes.
    Distance(u64),
}

/// Members of `enum opcode`.
#[derive(Clone, Copy)]
pub struct Opcodes {
    pub entersub: u16,
    pub nextstate: u16,
    pub dbstate: u16,
    pub require: u16,
    pub dofile: u16,
    pub entereval: u16,
    pub leaveeval: u16,
}

#[derive(Clone, Copy)]
pub struct Offsets {
    /// This and the next two are offsets in a threaded build's interpreter on x86-64.
    pub curcop: u64,
    pub top_env: u64,
    pub main_cv: u64,
    pub context_bytes: u64,
    /// The offset of `si_type` in a stackinfo.
    pub stack_type: u64,
    /// The offset of `si_cxsubix`, the index of the top context that is a whole sub or eval.
    pub stack_top_call: Option<u64>,
    pub slabs: Slabs,
    /// A hash's `xpvhv_aux` follows its body. Before, it followed its array of buckets.
    pub has_aux_in_body: bool,
    pub opcodes: Opcodes,
}

const V5_30: Offsets = Offsets {
    curcop: 0xe0,
    top_env: 0x308,
    main_cv: 0x718,
    context_bytes: 0x60,
    stack_type: 0x28,
    stack_top_call: None,
    slabs: Slabs::Pointer,
    has_aux_in_body: false,
    opcodes: Opcodes {
        entersub: 184,
        nextstate: 195,
        dbstate: 196,
        require: 342,
        dofile: 343,
        entereval: 345,
        leaveeval: 346,
    },
};
const V5_32: Offsets = Offsets {
    context_bytes: 0x68,
    stack_type: 0x2c,
    stack_top_call: Some(0x28),
    slabs: Slabs::Distance(0),
    ..V5_30
};
const V5_34: Offsets =
    Offsets { curcop: 0xd0, top_env: 0x2f8, main_cv: 0x708, slabs: Slabs::Distance(0x28), ..V5_32 };
const V5_36: Offsets = Offsets { has_aux_in_body: true, ..V5_34 };
const V5_38: Offsets = Offsets {
    top_env: 0x308,
    main_cv: 0x630,
    opcodes: Opcodes {
        entersub: 187,
        nextstate: 198,
        dbstate: 199,
        require: 345,
        dofile: 346,
        entereval: 348,
        leaveeval: 349,
    },
    ..V5_36
};
const V5_42: Offsets = Offsets {
    opcodes: Opcodes {
        entersub: 191,
        nextstate: 202,
        dbstate: 203,
        require: 349,
        dofile: 350,
        entereval: 352,
        leaveeval: 353,
    },
    ..V5_38
};

impl Offsets {
    /// Perl keeps its binary interface through the patch releases of a version.
    pub fn of(version: Version) -> Option<&'static Self> {
        match (version.major, version.minor) {
            (5, 30) => Some(&V5_30),
            (5, 32) => Some(&V5_32),
            (5, 34) => Some(&V5_34),
            (5, 36) => Some(&V5_36),
            (5, 38 | 40) => Some(&V5_38),
            (5, 42 | 44) => Some(&V5_42),
            _ => None,
        }
    }
}
