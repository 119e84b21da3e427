//! The slow path: evaluating a whole row, with expressions and any register.

use gimli::{
    CfaRule, Evaluation, EvaluationResult, EvaluationStorage, Location, Piece, RegisterRule,
    UnwindExpression, Value,
};

use crate::arch::{CALLEE_SAVED, LINK, PC, SP};
use crate::eh_frame::{Bytes, Found, OnStack};
use crate::tables::Failure;
use crate::{Memory, Registers};

/// Real expressions have about ten operations. This stops one that loops.
const MAX_OPERATIONS: u32 = 256;

impl<'a> EvaluationStorage<Bytes<'a>> for OnStack {
    type Stack = [Value; 16];
    type ExpressionStack = [(Bytes<'a>, Bytes<'a>); 0];
    type Result = [Piece<Bytes<'a>>; 1];
}

/// The caller's registers, or `None` if the row says that there is no caller.
pub(crate) fn caller(
    found: &Found<'_, '_>,
    is_interrupted: bool,
    callee: &Registers,
    memory: &mut impl Memory,
) -> Result<Option<Registers>, Failure> {
    let return_rule = match found.row.register(found.return_address) {
        None | Some(RegisterRule::SameValue) if LINK.is_some() && !is_interrupted => {
            return Err(Failure::Malformed);
        }
        None if LINK.is_some() => RegisterRule::SameValue,
        rule => rule.unwrap_or(RegisterRule::Undefined),
    };
    if return_rule == RegisterRule::Undefined {
        return Ok(None);
    }
    let mut frame = Frame { found, callee, memory };
    let cfa = match *found.row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => {
            frame.register(register.0)?.wrapping_add_signed(offset)
        }
        CfaRule::Expression(expression) => frame.evaluate(expression, None)?,
    };
    let mut caller = Registers::default();
    caller.set(SP, cfa);
    for number in CALLEE_SAVED {
        if let (None, Some(value)) = (found.row.register(gimli::Register(number)), callee.get(number)) {
            caller.set(number, value);
        }
    }
    // A register that cannot be recovered stays unknown. That matters only if a later row uses it.
    for (register, rule) in found.row.registers() {
        if let Ok(value) = frame.recover(register.0, rule, cfa) {
            caller.set(register.0, value);
        }
    }
    let pc = frame.recover(found.return_address.0, &return_rule, cfa)?;
    caller.set(PC, memory.unsigned(pc));
    Ok(Some(caller))
}

struct Frame<'a, 'data, M> {
    found: &'a Found<'data, 'a>,
    callee: &'a Registers,
    memory: &'a mut M,
}

impl<M: Memory> Frame<'_, '_, M> {
    fn register(&self, number: u16) -> Result<u64, Failure> {
        self.callee.get(number).or_else(|| self.memory.fixed_register(number)).ok_or(Failure::UnknownRegister)
    }

    fn read(&mut self, address: u64) -> Result<u64, Failure> {
        self.memory.read(address).ok_or(Failure::Unreadable)
    }

    fn recover(&mut self, number: u16, rule: &RegisterRule<usize>, cfa: u64) -> Result<u64, Failure> {
        match *rule {
            RegisterRule::SameValue => self.register(number),
            RegisterRule::Offset(offset) => self.read(cfa.wrapping_add_signed(offset)),
            RegisterRule::ValOffset(offset) => Ok(cfa.wrapping_add_signed(offset)),
            RegisterRule::Register(other) => self.register(other.0),
            RegisterRule::Expression(expression) => {
                let address = self.evaluate(expression, Some(cfa))?;
                self.read(address)
            }
            RegisterRule::ValExpression(expression) => self.evaluate(expression, Some(cfa)),
            _ => Err(Failure::Malformed),
        }
    }

    fn evaluate(&mut self, expression: UnwindExpression<usize>, pushed: Option<u64>) -> Result<u64, Failure> {
        let code = expression.get(&self.found.section).map_err(|_| Failure::Malformed)?;
        let mut evaluation = Evaluation::<_, OnStack>::new_in(code.0, self.found.encoding);
        evaluation.set_max_iterations(MAX_OPERATIONS);
        if let Some(value) = pushed {
            evaluation.set_initial_value(value);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.map_err(|_| Failure::Malformed)? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(self.register(register.0)?))
                }
                EvaluationResult::RequiresMemory { address, size: size @ 1..=8, .. } => {
                    let unused_bits = 64_u32.wrapping_sub(u32::from(size) << 3);
                    let value = self.read(address)? & u64::MAX.wrapping_shr(unused_bits);
                    evaluation.resume_with_memory(Value::Generic(value))
                }
                _ => return Err(Failure::Malformed),
            };
        }
        match evaluation.as_result() {
            [Piece { location: Location::Address { address }, .. }] => Ok(*address),
            _ => Err(Failure::Malformed),
        }
    }
}
