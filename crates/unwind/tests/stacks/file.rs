//! Reading a file of saved stacks, as `../capture/capture.c` prints it.
//!
//! Each line is a keyword and then hexadecimal numbers. These lines describe the program:
//!
//! - `module`, `eh_frame_hdr`, `eh_frame` and `stack` each give a start and an end.
//! - `signature_mask` gives the bits of a return address that may hold a signature.
//! - `memory` gives an address and the 64-bit words from there on.
//!
//! Then each `case SCENARIO+OFFSET` begins a stack that was saved that many bytes into the scenario's innermost function:
//!
//! - `registers` gives all of them, by DWARF number.
//! - `frames` gives the true stack, leaf first, as the program itself noted it.
//! - `memory` is as above, but holds only for this case.

use std::ops::Range;

#[derive(Default)]
pub struct Program {
    pub module: Range<u64>,
    pub eh_frame_hdr: Range<u64>,
    pub eh_frame: Range<u64>,
    pub stack: Range<u64>,
    pub signature_mask: u64,
    pub memory: Vec<Bytes>,
    pub cases: Vec<Case>,
}

#[derive(Clone, Default)]
pub struct Case {
    pub name: String,
    pub registers: Vec<u64>,
    pub frames: Vec<u64>,
    pub memory: Vec<Bytes>,
}

#[derive(Clone)]
pub struct Bytes {
    pub address: u64,
    pub bytes: Vec<u8>,
}

impl Program {
    pub fn parse(text: &str) -> Self {
        let mut program = Self::default();
        for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
            let (keyword, rest) = line.split_once(' ').unwrap();
            if keyword == "case" {
                program.cases.push(Case { name: rest.into(), ..Case::default() });
                continue;
            }
            let numbers: Vec<u64> =
                rest.split(' ').map(|word| u64::from_str_radix(word, 16).unwrap()).collect();
            match (keyword, program.cases.last_mut()) {
                ("module", None) => program.module = numbers[0]..numbers[1],
                ("eh_frame_hdr", None) => program.eh_frame_hdr = numbers[0]..numbers[1],
                ("eh_frame", None) => program.eh_frame = numbers[0]..numbers[1],
                ("stack", None) => program.stack = numbers[0]..numbers[1],
                ("signature_mask", None) => program.signature_mask = numbers[0],
                ("memory", None) => program.memory.push(Bytes::from_words(numbers[0], &numbers[1..])),
                ("memory", Some(case)) => case.memory.push(Bytes::from_words(numbers[0], &numbers[1..])),
                ("registers", Some(case)) => case.registers = numbers,
                ("frames", Some(case)) => case.frames = numbers,
                _ => panic!("unexpected line: {line}"),
            }
        }
        assert!(!program.cases.is_empty());
        program
    }

    pub fn case(&self, name: &str) -> &Case {
        self.cases.iter().find(|case| case.name == name).unwrap()
    }
}

impl Bytes {
    fn from_words(address: u64, words: &[u64]) -> Self {
        Self { address, bytes: words.iter().flat_map(|word| word.to_le_bytes()).collect() }
    }

    /// Each word, with its address.
    pub fn words(&self) -> impl Iterator<Item = (u64, u64)> {
        (self.address..).step_by(8).zip(self.bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)))
    }
}
