//! On aarch64, finding the caller of a frameless function without the link register.

use tickscope_unwind::{
    Aarch64, EhTables, FrameRegisters, LeafCaller, ListedModule, Module, ModuleList, NoGuest, ProcessStack,
    Region, RuleCache, Snapshot, Unwinder, find_leaf_caller,
};
use tickscope_wire::event::WalkEnd;

const CODE: u64 = 0x1_0000;
const STACK: u64 = 0x8000;
const STUBS_SLOT: u64 = 0x2_3018;

const FUNCTIONS: [(&str, &[u32]); 9] = [
    // svc; ret
    ("leaf", &[0xd4000001, 0xd65f03c0]),
    ("other_leaf", &[0xd65f03c0]),
    // bti c; adrp x16; ldr x17, [x16, 24]; br x17
    ("stub", &[0xd503245f, 0xf0000090, 0xf9400e11, 0xd61f0220]),
    // cbz; paciasp; stp x29, x30, [sp, -48]!; mov x29, sp; bl leaf; ldp; autiasp; ret
    (
        "as_gcc",
        &[0xb40000e0, 0xd503233f, 0xa9bd7bfd, 0x910003fd, 0x97fffff5, 0xa8c37bfd, 0xd50323bf, 0xd65f03c0],
    ),
    // sub sp, sp, 64; stp x29, x30, [sp, 48]; add x29, sp, 48; bl stub; bl stub; ret
    ("as_llvm", &[0xd10103ff, 0xa9037bfd, 0x9100c3fd, 0x97fffff1, 0x97fffff0, 0xd65f03c0]),
    // stp x29, x30, [sp, -32]!; mov x29, sp; sub sp, sp, 1024; bl leaf; ret
    ("large", &[0xa9be7bfd, 0x910003fd, 0xd11003ff, 0x97ffffe8, 0xd65f03c0]),
    // stp x29, x30, [sp, -16]!; mov x29, sp; bl other_leaf; ret
    ("unrelated", &[0xa9bf7bfd, 0x910003fd, 0x97ffffe6, 0xd65f03c0]),
    // bl as_gcc; bl as_llvm; bl large; bl unrelated; blr x0; ret
    ("main", &[0x97ffffe9, 0x97fffff0, 0x97fffff5, 0x97fffff9, 0xd63f0000, 0xd65f03c0]),
    // mov x16, x0; br x16
    ("interposer", &[0xaa0003f0, 0xd61f0200]),
];

const INTERPOSER: u64 = 0x1_0090;

// The return addresses in `main`.
const FROM_GCC: u64 = 0x1_007c;
const FROM_LLVM: u64 = 0x1_0080;
const FROM_LARGE: u64 = 0x1_0084;
const FROM_UNRELATED: u64 = 0x1_0088;
const FROM_POINTER: u64 = 0x1_008c;

fn caller_with(records: &[(usize, u64)]) -> Option<LeafCaller> {
    caller_with_stub_to(CODE, records)
}

/// The stack has these frame records, each as its offset and its return address.
fn caller_with_stub_to(stubs_target: u64, records: &[(usize, u64)]) -> Option<LeafCaller> {
    let (mut code, mut extents, mut stack) = (Vec::new(), Vec::new(), vec![0; 4096]);
    for (_, words) in FUNCTIONS {
        let start = CODE + code.len() as u64;
        code.extend(words.iter().flat_map(|word| word.to_le_bytes()));
        extents.push(start..CODE + code.len() as u64);
    }
    for &(offset, return_address) in records {
        stack[offset + 8..][..8].copy_from_slice(&return_address.to_le_bytes());
    }
    let regions = [
        Region { address: STACK, bytes: &stack },
        Region { address: CODE, bytes: &code },
        Region { address: STUBS_SLOT, bytes: &stubs_target.to_le_bytes() },
    ];
    let function_at = |address| extents.iter().find(|extent| extent.contains(&address)).cloned();
    find_leaf_caller(&Snapshot(&regions), &function_at, CODE + 4, STACK)
}

fn caller(function: u64, link: u64, offset: u64, has_other_calls: bool) -> Option<LeafCaller> {
    Some(LeafCaller { function, link, frame_pointer: STACK + offset, has_other_calls })
}

#[test]
fn each_kind_of_prologue_leads_to_its_call() {
    assert_eq!(caller_with(&[(0, FROM_GCC | 0x2a << 48)]), caller(0x1_001c, 0x1_0030, 0, false));
    assert_eq!(caller_with(&[(48, FROM_LLVM)]), caller(0x1_003c, 0x1_004c, 48, true));
    assert_eq!(caller_with(&[(1024, FROM_LARGE)]), caller(0x1_0054, 0x1_0064, 1024, false));
}

#[test]
fn old_records_among_the_locals_are_passed_over() {
    let records = [(0, FROM_UNRELATED), (16, FROM_GCC), (64, FROM_LLVM), (1024, FROM_LARGE)];
    assert_eq!(caller_with(&records), caller(0x1_0054, 0x1_0064, 1024, false));
}

#[test]
fn a_caller_that_is_in_doubt_is_not_given() {
    assert_eq!(caller_with(&[(0, FROM_GCC), (48, FROM_LLVM)]), None);
    assert_eq!(caller_with(&[(0, FROM_POINTER), (16, FROM_GCC)]), None);
}

#[test]
fn a_call_counts_through_an_interposer_and_through_no_other_function() {
    assert_eq!(caller_with_stub_to(INTERPOSER, &[(48, FROM_LLVM)]), caller(0x1_003c, 0x1_004c, 48, true));
    assert_eq!(caller_with_stub_to(CODE + 8, &[(48, FROM_LLVM)]), None);
}

#[test]
fn a_walk_without_the_link_register_is_not_whole() {
    let code = Vec::from_iter(FUNCTIONS[0].1.iter().flat_map(|word| word.to_le_bytes()));
    let memory = &Snapshot(&[Region { address: CODE, bytes: &code }]);
    let module = Module { start: CODE, end: CODE + code.len() as u64, cache_id: 1 };
    let unwinder = Unwinder {
        memory: &mut ProcessStack { memory, bounds: STACK..STACK + 4096, signature_mask: 0 },
        modules: &mut ModuleList(&[ListedModule { module, tables: None::<EhTables<&Snapshot<'_>>> }]),
        guest: &mut NoGuest,
        cache: &Box::<RuleCache>::default(),
        trail: None,
    };
    let walk = unwinder.walk(&FrameRegisters::<Aarch64>::minimal(CODE, STACK, 0), 0, &mut [0; 4]);
    assert_eq!((walk.depth, walk.end), (1, WalkEnd::NoUnwindInfo));
}
