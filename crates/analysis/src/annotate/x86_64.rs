//! This file disassembles x86-64.

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Formatter, GasFormatter, IntelFormatter, OpKind, Register,
};

use super::version::{Flow, Instruction, Syntax};

fn formatter(syntax: Syntax) -> Box<dyn Formatter> {
    let mut formatter: Box<dyn Formatter> = match syntax {
        Syntax::Intel => Box::new(IntelFormatter::new()),
        Syntax::Att => Box::new(GasFormatter::new()),
    };
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_show_branch_size(false);
    options.set_space_after_operand_separator(true);
    options.set_rip_relative_addresses(true);
    formatter
}

fn flow_of(decoded: &iced_x86::Instruction) -> Flow {
    let target = decoded.near_branch_target();
    match decoded.flow_control() {
        FlowControl::ConditionalBranch if target != 0 => Flow::Branch(target),
        FlowControl::UnconditionalBranch if target != 0 => Flow::Jump(target),
        FlowControl::Return | FlowControl::IndirectBranch | FlowControl::Exception => Flow::Stop,
        _ => Flow::Next,
    }
}

/// The address that a call or a jump goes to or through. `loaded` is the register that the instruction before it filled
/// with a constant, and that constant.
fn target_of(decoded: &iced_x86::Instruction, loaded: Option<(Register, u64)>) -> Option<u64> {
    if !matches!(decoded.flow_control(), FlowControl::IndirectCall | FlowControl::IndirectBranch) {
        return Some(decoded.near_branch_target()).filter(|&target| target != 0);
    }
    if decoded.is_ip_rel_memory_operand() {
        return Some(decoded.ip_rel_memory_address());
    }
    let (register, value) = loaded?;
    (decoded.op0_kind() == OpKind::Register && decoded.op0_register() == register).then_some(value)
}

/// `starts` are offsets, in order, at which instructions are known to begin.
pub(super) fn disassemble<'a>(
    bytes: &[u8],
    address: u64,
    starts: &[usize],
    syntax: Syntax,
    name_of: &dyn Fn(u64) -> Option<String>,
) -> Vec<Instruction<'a>> {
    let mut formatter = formatter(syntax);
    let mut decoder = Decoder::new(64, bytes, DecoderOptions::NONE);
    let mut instructions = Vec::new();
    let mut loaded = None;
    let mut offset = 0;
    while offset < bytes.len() && decoder.set_position(offset).is_ok() {
        decoder.set_ip(address.wrapping_add(offset as u64));
        let decoded = decoder.decode();
        let next_start = starts.get(starts.partition_point(|&start| start <= offset));
        let room = next_start.map_or(usize::MAX, |start| start - offset);
        let mut instruction = Instruction { address: decoded.ip(), ..Instruction::default() };
        // What runs over the start of an instruction was none itself.
        if decoded.is_invalid() || decoded.len() > room {
            instruction.text = "(data)".into();
            instruction.flow = Flow::Stop;
        } else {
            formatter.format(&decoded, &mut instruction.text);
            instruction.flow = flow_of(&decoded);
            instruction.is_call =
                matches!(decoded.flow_control(), FlowControl::Call | FlowControl::IndirectCall);
            instruction.target = target_of(&decoded, loaded).and_then(name_of);
        }
        let length = if decoded.is_invalid() { 1 } else { decoded.len().min(room) };
        loaded = (decoded.op_count() == 2 && decoded.op1_kind() == OpKind::Immediate64)
            .then(|| (decoded.op0_register(), decoded.immediate64()));
        instruction.bytes = bytes[offset..offset + length].to_vec();
        offset += length;
        instructions.push(instruction);
    }
    instructions
}
