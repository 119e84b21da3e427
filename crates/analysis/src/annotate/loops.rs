//! This file finds loops. It tells them from other backward jumps, such as those that return from code placed out of line.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::version::{Flow, Instruction};

/// Each backward jump costs a search of the function, and past this many steps no more loops are marked.
const MAX_STEPS: usize = 50_000_000;

struct Graph {
    /// For each instruction, the next one if control falls through to it, and the target of its jump.
    successors: Vec<[Option<usize>; 2]>,
    /// The first instruction, and those that only an indirect jump can lead to.
    entries: Vec<usize>,
}

impl Graph {
    fn reaches(&self, from: &[usize], to: usize, may_pass: impl Fn(usize) -> bool) -> bool {
        let (mut seen, mut waiting) = (vec![false; self.successors.len()], from.to_vec());
        while let Some(index) = waiting.pop() {
            if may_pass(index) && !std::mem::replace(&mut seen[index], true) {
                waiting.extend(self.successors[index].into_iter().flatten());
            }
        }
        seen[to]
    }
}

pub(super) fn find(instructions: &[Instruction<'_>]) -> Vec<RangeInclusive<usize>> {
    let index_of =
        |address: u64| instructions.binary_search_by_key(&address, |instruction| instruction.address).ok();
    let follow = |(index, instruction): (usize, &Instruction<'_>)| {
        let next = Some(index + 1).filter(|&next| next < instructions.len());
        match instruction.flow {
            Flow::Next => [next, None],
            Flow::Branch(target) => [next, index_of(target)],
            Flow::Jump(target) => [None, index_of(target)],
            Flow::Stop => [None; 2],
        }
    };
    let successors: Vec<_> = instructions.iter().enumerate().map(follow).collect();
    let mut is_led_to = vec![false; instructions.len()];
    for &index in successors.iter().flatten().flatten() {
        is_led_to[index] = true;
    }
    // Nothing leads to padding either, but it is no way into the code that follows it.
    let is_padding =
        |index: usize| ["nop", "xchg", "int3"].iter().any(|name| instructions[index].text.contains(name));
    let entries = (0..instructions.len())
        .filter(|&index| index == 0 || !(is_led_to[index] || is_padding(index)))
        .collect();
    let graph = Graph { successors, entries };
    let backward =
        graph.successors.iter().enumerate().filter_map(|(end, &[next, head])| {
            Some((head.filter(|&head| head <= end)?, end, next.is_some()))
        });
    let mut ends = BTreeMap::new();
    for (head, end, is_conditional) in backward.take(MAX_STEPS / instructions.len().max(1)) {
        // A loop that tests at its bottom can be entered in the middle. Any other has to be entered at its head.
        if graph.reaches(&[head], end, |index| (head..=end).contains(&index))
            && (is_conditional || !graph.reaches(&graph.entries, end, |index| index != head))
        {
            ends.insert(head, end);
        }
    }
    ends.into_iter().map(|(head, end)| head..=end).collect()
}

#[cfg(test)]
mod tests {
    use super::super::version::Syntax;
    use super::super::x86_64::disassemble;

    #[test]
    fn loops_are_marked_and_a_return_from_out_of_line_is_not() {
        // 0 jmp 2; 1 inc; 2 jne 1; 3 je 7; 4 dec; 5 js 9; 6 jmp 3; 7 inc; 8 jmp 4; 9 ret
        let code = b"\xeb\x02\xff\xc0\x75\xfc\x74\x06\xff\xc8\x78\x06\xeb\xf8\xff\xc0\xeb\xf6\xc3";
        assert_eq!(super::find(&disassemble(code, 0x1000, &[], Syntax::Intel, &|_| None)), [1..=2, 3..=6]);
    }
}
