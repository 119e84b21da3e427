//! What the instructions of x86-64 code with no table say about its caller, in whole walks over small stacks.

use tickscope_unwind::{
    Aarch64, EhTables, FrameRegisters, ListedModule, Module, ModuleList, NoGuest, ProcessStack, Processor,
    Region, RuleCache, Snapshot, Unwinder, X86_64,
};
use tickscope_wire::event::WalkEnd;

const CODE: u64 = 0x1_0000;
const STACK: u64 = 0x8000;
/// The module begins with a root: no-ops, a call and a trap. The code under test follows that.
const ROOT: &str = "9090909090909090 ffd0 0f0b";
const RETURN_ADDRESS: u64 = CODE + 10;
const START: u64 = CODE + 12;
const RUBBISH: u64 = 77;

/// Walks from the start of `code`, which is in hexadecimal. The root counts as one only with a null frame pointer.
fn walk(code: &str, fp: u64, stack: &[u64]) -> (Vec<u64>, WalkEnd) {
    let digits = format!("{ROOT}{code}").replace([' ', ';'], "");
    let bytes = (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap());
    let (code, stack) =
        (Vec::from_iter(bytes), Vec::from_iter(stack.iter().flat_map(|word| word.to_le_bytes())));
    let memory =
        &Snapshot(&[Region { address: CODE, bytes: &code }, Region { address: STACK, bytes: &stack }]);
    let module = Module { start: CODE, end: CODE + code.len() as u64, cache_id: 1 };
    let mut values = X86_64::ZEROS;
    for (register, value) in [(X86_64::PC, START), (X86_64::SP, STACK), (X86_64::FP, fp)] {
        values[usize::from(register)] = value;
    }
    let cache = Box::<RuleCache>::default();
    let [cold, warm] = [(); 2].map(|()| {
        let unwinder = Unwinder {
            memory: &mut ProcessStack { memory, bounds: STACK..STACK + 4096, signature_mask: 0 },
            modules: &mut ModuleList(&[ListedModule { module, tables: None::<EhTables<&Snapshot<'_>>> }]),
            guest: &mut NoGuest,
            cache: &cache,
            trail: None,
        };
        let mut frames = [0; 4];
        let walk = unwinder.walk(&FrameRegisters::<X86_64>::all(values), 0, &mut frames);
        (frames[..walk.depth].to_vec(), walk.end)
    });
    assert_eq!(cold, warm);
    cold
}

#[test]
fn the_path_to_a_return_shows_the_caller() {
    let (ra, x) = (RETURN_ADDRESS, RUBBISH);
    for (what, code, fp, stack) in [
        ("a loop", "48ffcf; 75fb; c3", 0, &[ra][..]),
        ("an epilogue", "4883c410; 415c; 5b; c3", 0, &[x, x, x, x, ra]),
        ("a prologue", "55; 53; 4883ec18; ffd0; 4883c418; 5b; 5d; c3", 0, &[ra]),
        ("a prologue that aligns", "55; 4889e5; 4883e4c0; c9; c3", 0, &[ra]),
        ("a popped frame pointer", "5d; 5b; c3", x, &[0, x, ra]),
        ("a loaded frame pointer", "488b6c2408; 4883c410; c3", x, &[x, 0, ra]),
        ("a frame pointer yet to be stored", "48896c2408; 31ed; 488b6c2408; 4883c410; c3", 0, &[x, x, ra]),
        ("a tail call to an import", "5b; ff2500100000", 0, &[x, ra]),
        ("a tail call by a register", "5b; ffe0", 0, &[x, ra]),
        ("a jump table, and another way out", "7702; ffe0; 5b; c3", 0, &[x, ra]),
        ("a tail call that saves the frame pointer again", "5d; eb00; 53; 55; 5d; 5b; c3", x, &[0, ra]),
        ("a call that never returns", "7404; 50; 50; ffd0; 4883c418; c3", 0, &[x, x, x, ra]),
        ("a call with an unaligned stack", "ffd0; c3", 0, &[ra]),
        ("long instructions", "48b8c3c3c3c3c3c3c3c3; 62f17c48100424; c4e3790fc1c3; 5b; c3", 0, &[x, ra]),
    ] {
        assert_eq!(walk(code, fp, stack), (vec![START, ra - 1], WalkEnd::Root), "{what}");
    }
}

#[test]
fn a_return_address_that_only_lies_near_is_not_taken() {
    for (what, code) in [
        ("an endless loop", "90; ebfd"),
        ("a jump table", "90; ffe0"),
        ("a call at a function's end", "ffd0; 6690; c3"),
        ("a switch of stacks", "4889fc; c3"),
        ("an address that is yet to be pushed", "59; 50; c3"),
        ("an instruction that is not known", "06; c3"),
    ] {
        assert_eq!(walk(code, 0, &[RETURN_ADDRESS; 4]), (vec![START], WalkEnd::NoUnwindInfo), "{what}");
    }
}

#[test]
fn the_frame_pointer_serves_where_the_stack_does_not_bear_the_instructions_out() {
    // The callee takes its two arguments off the stack, which the caller's code does not show.
    let stack = [RUBBISH, START + 3, 0, RETURN_ADDRESS];
    // A guess has led to the root, so the walk does not believe in it. Its frames are right all the same.
    assert_eq!(
        walk("ffd0; 5d; c3", STACK + 16, &stack),
        (vec![START, RETURN_ADDRESS - 1], WalkEnd::NoUnwindInfo)
    );
}

#[test]
fn a_return_address_is_known_by_what_comes_before_it() {
    let x86 = |before: u64| {
        X86_64::is_return_address(8, &mut |at| Some(if at == 0 { before.swap_bytes() } else { 0 }))
    };
    for call in [0x9090_90e8_0102_0304, 0x9090_9090_9041_ffd4, 0x9090_ff15_0102_0304, 0x90ff_9424_0001_0000] {
        assert_eq!(x86(call), Some(true), "{call:x}");
    }
    for other in [0x9090_9090_9090_90c3, 0x9090_90e9_0102_0304, 0x9090_9090_9090_ffe3, 0x9090_e801_0203_0490]
    {
        assert_eq!(x86(other), Some(false), "{other:x}");
    }
    // bl, blr and blraa; then b, br and ret
    let words = [0x9400_0010, 0xd63f_0060, 0xd73f_0822, 0x1400_0010, 0xd61f_0060, 0xd65f_03c0];
    let found = words.map(|word| Aarch64::is_return_address(8, &mut |_| Some(word)).unwrap());
    assert_eq!(found, [true, true, true, false, false, false]);
}
