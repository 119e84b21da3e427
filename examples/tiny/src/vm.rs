//! A program, and the moves between its tiers.

use std::cell::{Cell, RefCell};

use tickscope::{Class, Code, Isolate, State};

use crate::code_space::CodeSpace;
use crate::compiler::compile;
use crate::interpreter::interpret;
use crate::objects::{LISTS, Objects};
use crate::syntax::{self, BUILT_INS, Definition, Form, MAX_ARGUMENTS};

const CALLS_BEFORE_COMPILING: u32 = 20;

pub type Arguments = [i64; MAX_ARGUMENTS];
/// Where a call goes: to the interpreter, to compiled code or to a built-in. It takes the callee's number.
pub type EntryPoint = extern "C" fn(&Vm, usize, &Arguments) -> i64;

pub struct Function {
    pub definition: Definition,
    pub profiled: tickscope::Function,
    calls: Cell<u32>,
    /// Dropping it tells the profiler that the code is gone.
    code: RefCell<Option<Code>>,
}

pub struct Vm {
    // First, so that its profile is written while its code still counts as alive.
    isolate: Isolate,
    pub(crate) functions: Vec<Function>,
    pub(crate) entry_points: Vec<Cell<EntryPoint>>,
    space: RefCell<CodeSpace>,
    /// Each with its number of fields.
    classes: Vec<(Class, u16)>,
    objects: RefCell<Objects>,
}

impl Vm {
    /// `file` names the isolate too.
    pub fn new(file: &str, source: &str) -> Result<Self, String> {
        let load = |definition: Definition| {
            let profiled = tickscope::Function::new(&definition.name, file, definition.line);
            Function { definition, profiled, calls: Cell::new(0), code: RefCell::new(None) }
        };
        let program = syntax::parse(source)?;
        let classes = program.classes.iter().map(|(name, fields)| (Class::new(name), *fields)).collect();
        let functions: Vec<Function> = program.definitions.into_iter().map(load).collect();
        let built_ins: [EntryPoint; BUILT_INS.len()] =
            [burn, each, forget, push, clear, length, collect, trace];
        let entry_points =
            functions.iter().map(|_| warm_up as EntryPoint).chain(built_ins).map(Cell::new).collect();
        Ok(Self {
            isolate: Isolate::new(file),
            functions,
            entry_points,
            space: RefCell::new(CodeSpace::new()?),
            classes,
            objects: RefCell::new(Objects::new()),
        })
    }

    /// Calls a function with zeros for its parameters.
    pub fn run(&self, name: &str) -> Result<i64, String> {
        let number = self.functions.iter().position(|function| function.definition.name == name);
        let (_inside, _state) = (self.isolate.enter(), State::RUNNING.enter());
        Ok(self.call(number.ok_or(format!("there is no function '{name}'"))?, &[0; MAX_ARGUMENTS]))
    }

    #[inline]
    pub(crate) fn call(&self, number: usize, arguments: &Arguments) -> i64 {
        self.entry_points.get(number).map_or(0, |entry| entry.get()(self, number, arguments))
    }

    fn promote(&self, number: usize) -> Option<()> {
        let (_state, function) = (State::COMPILING.enter(), &self.functions[number]);
        let compiled = compile(self, &function.definition)?;
        let address = self.space.borrow_mut().install(&compiled.bytes)?;

        let described = Code::builder(&function.definition.name, address, compiled.bytes.len())
            .tier("cranelift")
            .source(self.isolate.name(), function.definition.line)
            .bytes(&compiled.bytes);
        let code = compiled.lines.iter().fold(described, |code, &(offset, line)| code.line(offset, line));
        function.code.replace(Some(code.register().ok()?));

        // SAFETY: the compiler made it with this signature, and it stays until `forget` resets the entry.
        self.entry_points[number].set(unsafe { std::mem::transmute::<usize, EntryPoint>(address as usize) });
        Some(())
    }
}

extern "C" fn warm_up(vm: &Vm, number: usize, arguments: &Arguments) -> i64 {
    let function = &vm.functions[number];
    function.calls.set(function.calls.get().saturating_add(1));
    if function.calls.get() == CALLS_BEFORE_COMPILING && function.definition.may_compile {
        vm.promote(number);
    }
    interpret(vm, number, arguments)
}

extern "C" fn burn(_: &Vm, _: usize, &[rounds, ..]: &Arguments) -> i64 {
    (0..rounds).fold(0, |_, round| std::hint::black_box(round))
}

extern "C" fn each(vm: &Vm, _: usize, &[function, times, argument, _]: &Arguments) -> i64 {
    (0..times).fold(0, |sum, _| sum.wrapping_add(vm.call(function as usize, &[argument, 0, 0, 0])))
}

extern "C" fn forget(vm: &Vm, _: usize, &[number, ..]: &Arguments) -> i64 {
    fn calls(expression: &syntax::Expression) -> bool {
        matches!(expression.form, Form::Call(_)) || expression.parts.iter().any(calls)
    }
    // A function that calls nothing cannot be on the stack now.
    let function =
        vm.functions.get(number as usize).filter(|function| !function.definition.body.iter().any(calls));
    let Some((function, code)) = function.and_then(|function| Some((function, function.code.take()?))) else {
        return 0;
    };
    vm.entry_points[number as usize].set(warm_up);
    function.calls.set(0);
    vm.space.borrow_mut().free(code.addresses().start);
    1
}

extern "C" fn push(vm: &Vm, _: usize, &[list, class, ..]: &Arguments) -> i64 {
    let Some(&(class, fields)) = vm.classes.get(class as usize) else { return 0 };
    vm.objects.borrow_mut().push(list as usize % LISTS, class, fields.into());
    1
}

extern "C" fn clear(vm: &Vm, _: usize, &[list, ..]: &Arguments) -> i64 {
    vm.objects.borrow_mut().lists[list as usize % LISTS] = 0;
    0
}

extern "C" fn length(vm: &Vm, _: usize, &[list, ..]: &Arguments) -> i64 {
    vm.objects.borrow().length(list as usize % LISTS) as i64
}

extern "C" fn collect(vm: &Vm, _: usize, _: &Arguments) -> i64 {
    let mut objects = vm.objects.borrow_mut();
    objects.set_limit();
    objects.collect(0);
    0
}

extern "C" fn trace(vm: &Vm, _: usize, &[class, ..]: &Arguments) -> i64 {
    let is_traced = vm.classes.get(class as usize).is_some_and(|(class, _)| class.set_traced(true).is_ok());
    vm.objects.borrow_mut().set_limit();
    is_traced.into()
}
