//! A map of the interpreter's machine code, which says where its state is kept at each instruction.
//!
//! The interpreter is one block of assembly with no symbols, and no compiler changes it. So detection finds each row
//! below by its bytes, and that proves the layout too. The comments give the labels in `vm_x64.dasc`.

use Distance::{Exactly, Within};
use Register::{Rbp, Rbx, Rcx, Rdx};
use Site::{
    CallbackEdge, Continuing, EnteringTrace, Epilogue, Exiting, Fetching, Helper, Idle, LeavingTrace, Linked,
    Ordinary, Other, Prologue, Returned, Saved,
};

use super::stack::link;

/// By their DWARF numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Register {
    Rdx = 1,
    Rcx = 2,
    Rbx = 3,
    Rbp = 6,
}

/// Where the interpreter keeps the base of the running function's slots, and the address of its next instruction.
pub const BASE: Register = Rdx;
pub const PC: Register = Rbx;

/// What has been done to a frame's link since it was loaded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LinkForm {
    Whole,
    LowBitFlipped,
    /// Its type has been cleared, and was this.
    Untyped(u64),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Site {
    /// [`BASE`] and [`PC`] are mostly valid, and `top.rs` works out the exceptions.
    Ordinary,
    /// The same, but [`PC`] has not passed the instruction yet.
    Fetching,
    /// The state has the base.
    Saved,
    /// The frame whose base is in this register is half built or half gone, and its link is in [`PC`].
    Linked(Register, LinkForm),
    /// A metamethod or callback is returning. Its base is in rbp, and its caller's in [`BASE`].
    Continuing,
    /// The last frame has returned to C, and [`PC`] has the base below it.
    Returned {
        is_negated: bool,
    },
    /// This entry into the interpreter has no Lua frame yet, or none any more.
    Idle,
    /// The same, but the state's base may be that of an FFI callback's frame.
    CallbackEdge,

    // The unwind tables give one frame size to the whole block. It is wrong at the sites below.
    /// The C frame is being pushed, of which this many bytes of code came before the site.
    Prologue(u64),
    Epilogue,
    /// A subroutine with no frame, which leaves [`BASE`] and [`PC`] alone.
    Helper,
    /// [`Ordinary`], with the stack pointer of a trace.
    EnteringTrace,
    /// [`Fetching`], with the stack pointer of a trace.
    LeavingTrace,
    /// A guard has failed, and the handler rebuilds the frames. `is_noted` says that it has stored which guard.
    Exiting {
        is_noted: bool,
    },

    /// Not the interpreter.
    Other,
}

/// How far a row begins after the start of the row before it.
#[derive(Clone, Copy)]
pub enum Distance {
    Exactly(u64),
    Within(u64),
}

/// Begins the interpreter. These are the instructions of its first bytecode, which only GC64 builds have.
pub const START: &[u8] = b"\x4c\x8b\x1c\xca\x48\x8b\x2c\xc2\x4c\x89\xd9\x48\x89\xe8\x49\xc1\xfb\x2f";

const PUSH_C_FRAME: &str = "55 53 41 57 41 56 48 83 ec 28";

/// The first bytes of each stretch, and its site. A capital letter stands for a 32-bit displacement that detection
/// keeps: `T`races, jit_`B`ase, `D`ispatch table, `V`mstate, e`X`it number, `P`arent. `?` stands for any other.
pub const ROWS: [(Distance, &str, Site); 59] = [
    (Exactly(0), "", Ordinary),
    // BC_JLOOP
    (
        Within(0x3000),
        "49 8b 8e T 48 8b 04 c1 48 8b 40 58 48 8b 6c 24 10 49 89 96 B 49 89 ae ? 48 83 ec 10",
        Ordinary,
    ),
    (Exactly(38), "4c 89 64 24 10 4c 89 6c 24 08 ff e0", EnteringTrace),
    (Exactly(12), "", Ordinary),
    // vm_returnp
    (Within(0x1000), "f7 c3 04 00 00 00 0f 84 ? 48 83 e3 f8", Linked(Rdx, LinkForm::LowBitFlipped)),
    (Exactly(16), "48 29 da", Linked(Rdx, LinkForm::Untyped(link::PCALL))),
    (Exactly(3), "48 8d 4c 19 f8 48 8b 5a f8", Ordinary),
    (Exactly(9), "49 bb", Linked(Rdx, LinkForm::Whole)),
    // vm_return
    (Exactly(43), "f7 c3 03 00 00 00", Linked(Rdx, LinkForm::LowBitFlipped)),
    (Exactly(23), "48 29 d3", Linked(Rdx, LinkForm::Untyped(link::C))),
    (Exactly(3), "48 f7 db", Returned { is_negated: true }),
    (Exactly(3), "83 e8 01", Returned { is_negated: false }),
    (Exactly(31), "8b 04 24 8b 4c 24 08", Idle),
    // vm_leave_unw
    (Exactly(34), "41 5e 41 5f 5b 5d c3", Epilogue),
    (Exactly(7), "", Idle),
    // vm_unwind_ff_eh
    (Exactly(120), "48 8b 6c 24 10 b8 02 00 00 00 48 8b 55 20", Saved),
    (Exactly(29), "48 b9", Linked(Rdx, LinkForm::Whole)),
    (Exactly(44), "", Ordinary),
    // vm_resume, vm_pcall and vm_call
    (Within(0x100), PUSH_C_FRAME, Prologue(0)),
    (Exactly(10), "48 89 fd 48 89 7c 24 10", Idle),
    (Exactly(130), PUSH_C_FRAME, Prologue(0)),
    (Exactly(10), "", Idle),
    (Exactly(11), PUSH_C_FRAME, Prologue(0)),
    (Exactly(10), "", Idle),
    (
        Exactly(24),
        "4c 8b 7d 50 4c 89 7c 24 20 48 89 6c 24 18 49 81 c6 D 48 89 65 50 49 89 ae ? 41 c7 86 V",
        Idle,
    ),
    // vm_call_dispatch
    (Exactly(66), "48 8b 69 f0", Linked(Rcx, LinkForm::Whole)),
    (Exactly(36), "48 8b 5d 20", Ordinary),
    // vm_cpcall
    (Exactly(20), PUSH_C_FRAME, Prologue(0)),
    (Exactly(10), "", Idle),
    // cont_dispatch, whose last instructions here show the size of a prototype
    (
        Exactly(89),
        "48 01 d1 48 83 e3 f8 48 89 d5 48 29 da",
        Linked(Rdx, LinkForm::Untyped(link::CONTINUATION)),
    ),
    (Exactly(13), "", Continuing),
    (Exactly(38), "4d 8b 7f 20 4d 8b 7f b8 ff e1 0f 84 ? 48 29 d5", Continuing),
    (Exactly(19), "", Ordinary),
    // vmeta_call
    (Within(0x800), "89 04 24 48 89 cd 48 8b 7c 24 10", Linked(Rcx, LinkForm::Whole)),
    (Exactly(6), "", Linked(Rbp, LinkForm::Whole)),
    (Exactly(31), "48 8b 6c 24 10", Linked(Rcx, LinkForm::Whole)),
    (Exactly(43), "48 8b 5d 20", Ordinary),
    // fff_gcstep, which pops its return address and pushes it again
    (Within(0x2000), "5d 48 89 2c 24 48 8b 6c 24 10", Helper),
    (Exactly(1), "", Ordinary),
    (Exactly(57), "c3", Helper),
    (Exactly(1), "", Ordinary),
    // vm_exit_handler
    (Within(0x400), "41 55 41 54 41 53 41 52", Exiting { is_noted: false }),
    (Exactly(58), "41 89 86 X 41 89 8e P", Exiting { is_noted: false }),
    (Exactly(14), "", Exiting { is_noted: true }),
    // vm_exit_interp
    (Within(0x100), "48 8d 4c 24 10 4c 8b 69 f8 4c 8b 21 48 89 cc", LeavingTrace),
    (Exactly(15), "", Fetching),
    (Within(0x80), "48 83 c3 04", Fetching),
    (Exactly(4), "", Ordinary),
    // vm_floor and the other subroutines
    (Within(0x100), "48 b8 ff ff ff ff ff ff ff 7f", Helper),
    // vm_next. Builds that have it are new enough for their snapshots to have offsets into the machine code.
    (Within(0x400), "8b 4f 30 39 ce", Helper),
    // vm_ffi_callback, whose stub has pushed rbp
    (Within(0x100), "53 41 57 41 56 48 83 ec 28 4c 8d b5", Prologue(1)),
    (Exactly(9), "", CallbackEdge),
    // cont_ffi_callback
    (Within(0x100), "48 8b 4c 24 10 49 8b 9e ? 48 89 4b 10 48 89 51 20", Continuing),
    (Exactly(20), "", CallbackEdge),
    // vm_ffi_call, which is an ordinary function
    (Within(0x40), "55 48 89 e5 53", Prologue(0)),
    (Exactly(4), "", Other),
    (Within(0x100), "48 8b 5d f8 c9 c3", Other),
    (Exactly(5), "", Helper),
    (Exactly(1), "", Other),
];

/// The row of `BC_JLOOP`, which jumps to traces, and that of `vm_ffi_callback`.
pub const TRACE_ENTRY_ROW: usize = 1;
pub const CALLBACK_ROW: usize = 50;

const _: () = assert!(matches!(ROWS[CALLBACK_ROW].2, Prologue(1)));
