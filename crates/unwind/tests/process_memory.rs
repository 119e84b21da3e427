//! Snapshots, and what a walk sees of a process through them.

use tickscope_unwind::{
    ListedModule, Memory, Module, ModuleList, Modules, ProcessMemory, ProcessStack, Region, Snapshot,
    TableSource, Trust,
};

const SNAPSHOT: Snapshot<'_> = Snapshot(&[
    Region { address: 104, bytes: b"efghij" },
    Region { address: 104, bytes: b"" },
    Region { address: 100, bytes: b"abcd" },
    Region { address: 111, bytes: b"after a gap" },
    Region { address: u64::MAX - 1, bytes: b"yz" },
    Region { address: 0, bytes: b"first" },
]);

fn read(address: u64, length: usize) -> Vec<u8> {
    let mut buffer = vec![0; length];
    let count = SNAPSHOT.read(address, &mut buffer);
    buffer.truncate(count);
    buffer
}

#[test]
fn a_read_runs_through_neighbours_and_stops_at_a_gap() {
    assert_eq!(read(101, 2), b"bc");
    assert_eq!(read(102, 4), b"cdef");
    assert_eq!(read(100, 20), b"abcdefghij");
    assert_eq!(read(99, 4), b"");
    assert_eq!(read(110, 4), b"");
    assert_eq!(read(100, 0), b"");
}

#[test]
fn a_read_does_not_wrap_round() {
    assert_eq!(read(u64::MAX - 1, 8), b"yz");
}

#[test]
fn words_and_tables_are_read_whole_but_code_as_far_as_it_goes() {
    let mut stack = ProcessStack { memory: &SNAPSHOT, bounds: 0..0, signature_mask: 0 };
    assert_eq!(stack.read(102), Some(u64::from_le_bytes(*b"cdefghij")));
    assert_eq!(stack.read(103), None);
    assert_eq!(stack.read_code(108), Some(u64::from_le_bytes(*b"ij\0\0\0\0\0\0")));
    assert_eq!(stack.read_code(110), None);
    assert_eq!((&SNAPSHOT).copy(108, &mut [0; 2]), Some(()));
    assert_eq!((&SNAPSHOT).copy(108, &mut [0; 3]), None);
}

#[test]
fn frames_lie_on_the_stack_or_just_above_a_stack_pointer_that_is_elsewhere() {
    let stack = ProcessStack { memory: &SNAPSHOT, bounds: 0x100_0000..0x101_0000, signature_mask: 0 };
    assert!(stack.could_be_frame(0x100_0000, 0x100_fff0));
    assert!(!stack.could_be_frame(0x100_0000, 0x101_0000));
    assert!(stack.could_be_frame(0x1000, 0x2000));
    assert!(stack.could_be_frame(0x1000, 0x100_fff0));
    assert!(!stack.could_be_frame(0x1000, 0x80_0000));
}

#[test]
fn a_list_finds_the_module_that_holds_an_address() {
    let listed = |start, end, tables| ListedModule { module: Module { start, end, cache_id: 1 }, tables };
    let list = [listed(10, 20, Some('a')), listed(20, 30, None), listed(40, 50, Some('c'))];
    let mut modules = ModuleList(&list);
    let starts =
        [9, 10, 19, 20, 30, 49, 50].map(|address| Some(modules.find(address, Trust::Certain)?.start));
    assert_eq!(starts, [None, Some(10), Some(10), Some(20), None, Some(40), None]);
    assert_eq!(list.each_ref().map(|listed| modules.tables(&listed.module)), [Some('a'), None, Some('c')]);
}
