//! The second tier: Cranelift. Its code keeps frame pointers, which is how the profiler walks it.

use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{
    self, AbiParam, InstBuilder, SigRef, Signature, SourceLoc, StackSlotData, StackSlotKind, Value,
};
use cranelift_codegen::settings::{self, Configurable};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext, Variable};

use crate::syntax::{Definition, Expression, Form};
use crate::vm::{Arguments, Vm};

pub struct Compiled {
    /// It can be put at any address.
    pub bytes: Vec<u8>,
    /// Offsets and their lines.
    pub lines: Vec<(u32, u32)>,
}

struct Translator<'a> {
    vm: &'a Vm,
    builder: FunctionBuilder<'a>,
    signature: SigRef,
    vm_pointer: Value,
    variables: Vec<Variable>,
}

/// The code is an [`EntryPoint`](crate::vm::EntryPoint).
pub fn compile(vm: &Vm, definition: &Definition) -> Option<Compiled> {
    let mut flags = settings::builder();
    flags.set("preserve_frame_pointers", "true").ok()?;
    flags.set("opt_level", "speed").ok()?;
    let isa = cranelift_native::builder().ok()?.finish(settings::Flags::new(flags)).ok()?;
    let word = AbiParam::new(I64);
    let signature =
        Signature { params: vec![word; 3], returns: vec![word], call_conv: isa.default_call_conv() };
    let mut context =
        Context::for_function(ir::Function::with_name_signature(Default::default(), signature.clone()));

    let mut scratch = FunctionBuilderContext::new();
    let mut builder = FunctionBuilder::new(&mut context.func, &mut scratch);
    let start = builder.create_block();
    builder.append_block_params_for_function_params(start);
    builder.switch_to_block(start);
    let &[vm_pointer, _, arguments] = builder.block_params(start) else { return None };
    let variables: Vec<Variable> = (0..definition.variables).map(|_| builder.declare_var(I64)).collect();
    for (slot, &variable) in variables.iter().enumerate() {
        let value = match slot < definition.parameters {
            true => builder.ins().load(I64, ir::MemFlagsData::trusted(), arguments, 8 * slot as i32),
            false => builder.ins().iconst(I64, 0),
        };
        builder.def_var(variable, value);
    }
    let signature = builder.import_signature(signature);
    let mut translator = Translator { vm, builder, signature, vm_pointer, variables };
    let result = definition.body.iter().map(|expression| translator.value(expression)).last()?;
    translator.builder.ins().return_(&[result]);
    translator.builder.seal_all_blocks();
    translator.builder.finalize(isa.frontend_config());

    let code = context.compile(&*isa, &mut ControlPlane::default()).ok()?;
    let located = code.buffer.get_srclocs_sorted().iter().filter(|range| !range.loc.is_default());
    Some(Compiled {
        bytes: code.code_buffer().to_vec(),
        lines: located.map(|range| (range.start, range.loc.bits())).collect(),
    })
}

impl Translator<'_> {
    fn value(&mut self, &Expression { line, form, ref parts }: &Expression) -> Value {
        let operands: Vec<Value> = match form {
            Form::If | Form::While => Vec::new(),
            _ => parts.iter().map(|part| self.value(part)).collect(),
        };
        self.builder.set_srcloc(SourceLoc::new(line));
        match form {
            Form::Number(value) => self.builder.ins().iconst(I64, value),
            Form::Get(slot) => self.builder.use_var(self.variables[slot]),
            Form::Set(slot) => {
                self.builder.def_var(self.variables[slot], operands[0]);
                operands[0]
            }
            Form::Add => self.builder.ins().iadd(operands[0], operands[1]),
            Form::Subtract => self.builder.ins().isub(operands[0], operands[1]),
            Form::Multiply => self.builder.ins().imul(operands[0], operands[1]),
            Form::Less => {
                let holds = self.builder.ins().icmp(IntCC::SignedLessThan, operands[0], operands[1]);
                self.builder.ins().uextend(I64, holds)
            }
            Form::If => self.choice(parts),
            Form::While => self.repetition(parts),
            Form::Call(number) => self.call(number, &operands),
        }
    }

    fn choice(&mut self, parts: &[Expression]) -> Value {
        let ([yes, no, after], result) =
            ([(); 3].map(|()| self.builder.create_block()), self.builder.declare_var(I64));
        let test = self.value(&parts[0]);
        self.builder.ins().brif(test, yes, &[], no, &[]);
        for (block, part) in [yes, no].into_iter().zip(&parts[1..]) {
            self.builder.switch_to_block(block);
            let value = self.value(part);
            self.builder.def_var(result, value);
            self.builder.ins().jump(after, &[]);
        }
        self.builder.switch_to_block(after);
        self.builder.use_var(result)
    }

    fn repetition(&mut self, parts: &[Expression]) -> Value {
        let [head, body, after] = [(); 3].map(|()| self.builder.create_block());
        self.builder.ins().jump(head, &[]);
        self.builder.switch_to_block(head);
        let test = self.value(&parts[0]);
        self.builder.ins().brif(test, body, &[], after, &[]);
        self.builder.switch_to_block(body);
        parts[1..].iter().for_each(|part| _ = self.value(part));
        self.builder.ins().jump(head, &[]);
        self.builder.switch_to_block(after);
        self.builder.ins().iconst(I64, 0)
    }

    /// Through the callee's entry, so that it can change tiers.
    fn call(&mut self, number: usize, operands: &[Value]) -> Value {
        let builder = &mut self.builder;
        let slot = builder.create_sized_stack_slot(StackSlotData::new(
            StackSlotKind::ExplicitSlot,
            size_of::<Arguments>() as u32,
            3,
        ));
        let (arguments, zero) = (builder.ins().stack_addr(I64, slot, 0), builder.ins().iconst(I64, 0));
        for (index, &operand) in
            (0..).zip(operands.iter().chain(std::iter::repeat(&zero)).take(crate::syntax::MAX_ARGUMENTS))
        {
            builder.ins().store(ir::MemFlagsData::trusted(), operand, arguments, 8 * index);
        }
        let entry_address = builder.ins().iconst(I64, self.vm.entry_points[number].as_ptr() as i64);
        let entry = builder.ins().load(I64, ir::MemFlagsData::trusted(), entry_address, 0);
        let number = builder.ins().iconst(I64, number as i64);
        let call = builder.ins().call_indirect(self.signature, entry, &[self.vm_pointer, number, arguments]);
        builder.inst_results(call)[0]
    }
}
