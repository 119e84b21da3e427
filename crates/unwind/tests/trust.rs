//! A walk must say that it distrusts an address before it reads there, because a trusted one may be loaded unchecked.

use tickscope_unwind::{Aarch64, Memory, NoGuest, Processor, SimulatedCpu, walk_simulated};

/// Every word is a pair of jumps by this distance. It notes what is read before the walk is distrusted.
struct Jumps {
    distance: u32,
    is_distrusted: bool,
    trusted_reads: Vec<u64>,
}

impl Memory for Jumps {
    fn read(&mut self, address: u64) -> Option<u64> {
        if !self.is_distrusted {
            self.trusted_reads.push(address);
        }
        self.read_directly(address)
    }

    fn read_directly(&self, _: u64) -> Option<u64> {
        Some(u64::from(0x1400_0000 | (self.distance / 4)) * 0x1_0000_0001)
    }

    fn read_code(&mut self, pc: u64) -> Option<u64> {
        self.read(pc)
    }

    fn distrust(&mut self) {
        self.is_distrusted = true;
    }

    fn could_be_frame(&self, _: u64, _: u64) -> bool {
        true
    }

    fn is_stack_top(&self, _: u64) -> bool {
        false
    }
}

#[test]
fn only_the_page_of_the_running_generated_code_is_trusted() {
    let mut memory = Jumps { distance: 0x800, is_distrusted: false, trusted_reads: Vec::new() };
    Aarch64::rule_in_generated_code(0x5000, &mut memory);
    assert_eq!(memory.trusted_reads, [0x5000, 0x5800]);
}

#[test]
fn nothing_on_a_simulated_stack_is_trusted() {
    let mut memory = Jumps { distance: 0, is_distrusted: false, trusted_reads: Vec::new() };
    let cpu = SimulatedCpu { pc: 1, sp: 16, fp: 16, link: 0, stack: 0..64, host_address: 0x5000 };
    assert_eq!(walk_simulated(&cpu, &mut memory, &NoGuest, &mut [0; 4]).depth, 2);
    assert_eq!(memory.trusted_reads, []);
}
