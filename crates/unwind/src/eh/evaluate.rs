//! The slow path: evaluating a whole row, with expressions and any register.

use gimli::{CfaRule, Evaluation, EvaluationResult, Location, Piece, RegisterRule, UnwindExpression, Value};

use crate::cfi::{Bytes, CfiRow, OnStack};
use crate::memory::Memory;
use crate::processor::Processor;
use crate::registers::FrameRegisters;
use crate::tables::EvaluationError;

/// Real expressions have about ten operations. This stops one that loops.
const MAX_OPERATIONS: u32 = 256;

/// The caller's registers, or `None` if the row says that there is no caller.
pub fn caller<P: Processor>(
    row: &CfiRow<'_>,
    is_interrupted: bool,
    callee: &FrameRegisters<P>,
    memory: &mut impl Memory,
) -> Result<Option<FrameRegisters<P>>, EvaluationError> {
    let return_rule = match row.rules.register(row.return_address) {
        // A call overwrites the link register, so a caller must have saved its return address.
        None | Some(RegisterRule::SameValue) if P::LINK.is_some() && !is_interrupted => {
            return Err(EvaluationError::Malformed);
        }
        None if P::LINK.is_some() => RegisterRule::SameValue,
        rule => rule.unwrap_or(RegisterRule::Undefined),
    };
    if return_rule == RegisterRule::Undefined {
        return Ok(None);
    }
    let mut evaluator = Evaluator { row, callee, memory };
    let cfa = match *row.rules.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => {
            evaluator.register(register.0)?.wrapping_add_signed(offset)
        }
        CfaRule::Expression(expression) => evaluator.evaluate(expression, None)?,
    };
    let mut caller = FrameRegisters::default();
    caller.set(P::SP, cfa);
    for &number in P::CALLEE_SAVED {
        if let (None, Some(value)) = (row.rules.register(gimli::Register(number)), callee.get(number)) {
            caller.set(number, value);
        }
    }
    // A register that cannot be recovered stays unknown. That matters only if a later row uses it.
    for (register, rule) in row.rules.registers() {
        if let Ok(value) = evaluator.recover(register.0, rule, cfa) {
            caller.set(register.0, value);
        }
    }
    let pc = evaluator.recover(row.return_address.0, &return_rule, cfa)?;
    caller.set(P::PC, memory.strip_signature(pc));
    Ok(Some(caller))
}

struct Evaluator<'a, P: Processor, M> {
    row: &'a CfiRow<'a>,
    callee: &'a FrameRegisters<P>,
    memory: &'a mut M,
}

impl<P: Processor, M: Memory> Evaluator<'_, P, M> {
    fn register(&self, number: u16) -> Result<u64, EvaluationError> {
        self.callee
            .get(number)
            .or_else(|| self.memory.fixed_register(number))
            .ok_or(EvaluationError::UnknownRegister)
    }

    fn read(&mut self, address: u64) -> Result<u64, EvaluationError> {
        self.memory.read(address).ok_or(EvaluationError::Unreadable)
    }

    fn recover(&mut self, number: u16, rule: &RegisterRule<usize>, cfa: u64) -> Result<u64, EvaluationError> {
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
            _ => Err(EvaluationError::Malformed),
        }
    }

    fn evaluate(
        &mut self,
        expression: UnwindExpression<usize>,
        mut pushed: Option<u64>,
    ) -> Result<u64, EvaluationError> {
        let mut code = expression.get(&self.row.section).map_err(|_| EvaluationError::Malformed)?;
        // DWARF allows nothing after `DW_OP_regN`, but libgcc takes it to push the register. Wasmtime's fibers rely on that.
        if let [first, _, ..] = *code.0.slice()
            && (gimli::DW_OP_reg0.0..=gimli::DW_OP_reg31.0).contains(&first)
        {
            pushed = Some(self.register(first.wrapping_sub(gimli::DW_OP_reg0.0).into())?);
            code.0 = Bytes::new(code.0.slice().get(1..).unwrap_or_default(), gimli::LittleEndian);
        }
        let mut evaluation = Evaluation::<_, OnStack>::new_in(code.0, self.row.encoding);
        evaluation.set_max_iterations(MAX_OPERATIONS);
        if let Some(value) = pushed {
            evaluation.set_initial_value(value);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.map_err(|_| EvaluationError::Malformed)? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(self.register(register.0)?))
                }
                EvaluationResult::RequiresMemory { address, size: size @ 1..=8, .. } => {
                    let unused_bits = 64_u32.wrapping_sub(u32::from(size) << 3);
                    let value = self.read(address)? & u64::MAX.wrapping_shr(unused_bits);
                    evaluation.resume_with_memory(Value::Generic(value))
                }
                _ => return Err(EvaluationError::Malformed),
            };
        }
        match evaluation.as_result() {
            [Piece { location: Location::Address { address }, .. }] => Ok(*address),
            _ => Err(EvaluationError::Malformed),
        }
    }
}
