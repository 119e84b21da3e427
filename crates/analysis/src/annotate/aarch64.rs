//! This file disassembles aarch64.

use tickscope_symbols::machine_code::Target;
use tickscope_symbols::machine_code::aarch64::{Branch, RegisterTracker, named_address, words};
use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::InstDecoder;

use super::version::{Flow, Instruction};

pub(super) fn disassemble<'a>(
    bytes: &[u8],
    start: u64,
    name_of: &dyn Fn(u64) -> Option<String>,
) -> Vec<Instruction<'a>> {
    let (decoder, mut tracker) = (InstDecoder::default(), RegisterTracker::default());
    let decode = |(word, address): (u32, u64)| {
        let bytes = word.to_le_bytes();
        let branch = tracker.step(word, address);
        let target =
            branch.and_then(Branch::target).map(|(Target::At(address) | Target::Through(address))| address);
        // The decoder lacks some extensions, such as SVE. Their instructions run on like any other.
        let mut text = decoder
            .decode(&mut U8Reader::new(&bytes))
            .map_or_else(|_| format!(".inst {word:#010x}"), |decoded| decoded.to_string());
        // The decoder writes a distance as the last operand, and the address reads better.
        if let Some((at, absolute)) = text.find('$').zip(target.or(named_address(word, address))) {
            text.replace_range(at.., &format!("{absolute:#x}"));
        }
        let flow = match branch {
            None | Some(Branch::Call(_)) => Flow::Next,
            Some(Branch::Conditional(to)) => Flow::Branch(to),
            Some(Branch::Jump(Some(Target::At(to)))) => Flow::Jump(to),
            Some(Branch::Jump(_) | Branch::Stop) => Flow::Stop,
        };
        let is_call = matches!(branch, Some(Branch::Call(_)));
        Instruction {
            address,
            bytes: bytes.into(),
            text,
            target: target.and_then(name_of),
            flow,
            is_call,
            ..Instruction::default()
        }
    };
    words(bytes, start).map(decode).collect()
}
