//! The first tier, which walks trees. Its frames reach the profiler through the shadow stack.

use tickscope::ShadowStack;

use crate::syntax::{Expression, Form, MAX_ARGUMENTS};
use crate::vm::{Arguments, Vm};

#[inline(never)]
pub fn interpret(vm: &Vm, number: usize, arguments: &Arguments) -> i64 {
    let function = &vm.functions[number];
    let _frame = function.profiled.enter();
    let mut variables = arguments[..function.definition.parameters].to_vec();
    variables.resize(function.definition.variables, 0);
    function.definition.body.iter().fold(0, |_, expression| evaluate(vm, expression, &mut variables))
}

fn evaluate(vm: &Vm, &Expression { line, form, ref parts }: &Expression, variables: &mut [i64]) -> i64 {
    ShadowStack::set_line(line);
    let mut part = |index: usize| evaluate(vm, &parts[index], variables);
    match form {
        Form::Number(value) => value,
        Form::Get(slot) => variables[slot],
        Form::Set(slot) => {
            variables[slot] = part(0);
            variables[slot]
        }
        Form::Add => part(0).wrapping_add(part(1)),
        Form::Subtract => part(0).wrapping_sub(part(1)),
        Form::Multiply => part(0).wrapping_mul(part(1)),
        Form::Less => (part(0) < part(1)).into(),
        Form::If => {
            let branch = if part(0) != 0 { 1 } else { 2 };
            part(branch)
        }
        Form::While => {
            while part(0) != 0 {
                (1..parts.len()).for_each(|index| _ = part(index));
            }
            0
        }
        Form::Call(number) => {
            let mut arguments = [0; MAX_ARGUMENTS];
            (0..parts.len()).for_each(|index| arguments[index] = part(index));
            ShadowStack::set_line(line);
            vm.call(number, &arguments)
        }
    }
}
