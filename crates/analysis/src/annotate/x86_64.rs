//! Disassembling x86-64.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Formatter, GasFormatter, IntelFormatter, OpKind};

use super::{Flow, Instruction, Syntax};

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

/// `starts` are offsets, in order, at which instructions are known to begin.
pub(super) fn disassemble<'a>(
    bytes: &[u8],
    address: u64,
    starts: &[usize],
    syntax: Syntax,
    name_of: &dyn Fn(u64) -> Option<String>,
) -> Vec<Instruction<'a>> {
    let (mut formatter, mut instructions, mut offset) = (formatter(syntax), Vec::new(), 0);
    let mut decoder = Decoder::new(64, bytes, DecoderOptions::NONE);
    // The register that the last instruction filled with a constant.
    let mut loaded = None;
    while offset < bytes.len() && decoder.set_position(offset).is_ok() {
        decoder.set_ip(address.wrapping_add(offset as u64));
        let (decoded, limit) =
            (decoder.decode(), starts.get(starts.partition_point(|&start| start <= offset)));
        let mut instruction = Instruction { address: decoded.ip(), ..Instruction::default() };
        let length = match limit.map(|limit| limit - offset).filter(|&room| room < decoded.len()) {
            None if !decoded.is_invalid() => {
                formatter.format(&decoded, &mut instruction.text);
                let near = Some(decoded.near_branch_target()).filter(|&target| target != 0);
                instruction.flow = match (decoded.flow_control(), near) {
                    (FlowControl::ConditionalBranch, Some(target)) => Flow::Branch(target),
                    (FlowControl::UnconditionalBranch, Some(target)) => Flow::Jump(target),
                    (FlowControl::Return | FlowControl::IndirectBranch | FlowControl::Exception, _) => {
                        Flow::Stop
                    }
                    _ => Flow::Next,
                };
                let through = match decoded.flow_control() {
                    FlowControl::IndirectCall | FlowControl::IndirectBranch
                        if decoded.is_ip_rel_memory_operand() =>
                    {
                        Some(decoded.ip_rel_memory_address())
                    }
                    FlowControl::IndirectCall | FlowControl::IndirectBranch
                        if decoded.op0_kind() == OpKind::Register =>
                    {
                        loaded
                            .filter(|&(register, _)| register == decoded.op0_register())
                            .map(|(_, value)| value)
                    }
                    _ => None,
                };
                instruction.is_call =
                    matches!(decoded.flow_control(), FlowControl::Call | FlowControl::IndirectCall);
                instruction.target = near.or(through).and_then(name_of);
                decoded.len()
            }
            room => {
                (instruction.text, instruction.flow) = ("(data)".into(), Flow::Stop);
                room.filter(|_| !decoded.is_invalid()).unwrap_or(1)
            }
        };
        loaded = (decoded.op_count() == 2 && decoded.op1_kind() == OpKind::Immediate64)
            .then(|| (decoded.op0_register(), decoded.immediate64()));
        instruction.bytes = bytes[offset..offset + length].to_vec();
        offset += length;
        instructions.push(instruction);
    }
    instructions
}
