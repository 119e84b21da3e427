//! Control frames, their environments, and the methods that those lead to.

use super::objects::{Internal, Object};
use super::vm::Vm;

const KIND_MASK: u64 = 0x7fff_0001;
const FINISH_FLAG: u64 = 0x20;
/// The environment is the outermost of its method or file.
const LOCAL_FLAG: u64 = 0x02;
const MAX_NESTING: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Method,
    Block,
    /// A file, or the body of a class.
    Body,
    Eval,
    /// A `rescue` or `ensure` clause, which is a part of the frame below it.
    Handler,
    CMethod,
    /// A block that is written in C, or a frame that only holds a place. Backtraces have neither.
    Hidden,
}

/// The three words that end a frame's local variables. They are on the value stack, or on the heap once a closure has
/// captured them.
#[derive(Clone, Copy)]
struct Environment {
    method_or_scope: u64,
    outer: u64,
    flags: u64,
}

impl Environment {
    #[inline]
    fn read(vm: &Vm<'_>, pointer: u64) -> Option<Self> {
        let [mut method_or_scope, mut outer, mut flags] = vm.words(pointer.checked_sub(16)?)?;
        // An environment that has gone to the heap leaves its new object in place of its flags, which are always odd.
        if flags & 1 == 0 {
            let moved = Object::read(vm, flags).filter(|object| object.is(Internal::Environment))?;
            [method_or_scope, outer, flags] = vm.words(moved.words[2].checked_sub(16)?)?;
        }
        Some(Self { method_or_scope, outer, flags })
    }

    #[inline]
    fn kind(self) -> Option<Kind> {
        match self.flags & KIND_MASK {
            0x1111_0001 => Some(Kind::Method),
            0x2222_0001 => Some(Kind::Block),
            0x3333_0001 | 0x4444_0001 => Some(Kind::Body),
            0x5555_0001 => Some(Kind::CMethod),
            0x6666_0001 | 0x7999_0001 => Some(Kind::Hidden),
            0x7777_0001 => Some(Kind::Eval),
            0x7888_0001 => Some(Kind::Handler),
            _ => None,
        }
    }
}

/// An `rb_control_frame_t`.
#[derive(Clone, Copy)]
pub struct ControlFrame {
    pub address: u64,
    pub kind: Kind,
    pub pc: u64,
    pub iseq: u64,
    environment: Environment,
}

impl ControlFrame {
    #[inline]
    pub fn read(vm: &Vm<'_>, address: u64) -> Option<Self> {
        let [pc, _sp, iseq, _receiver, pointer] = vm.words(address)?;
        let environment = Environment::read(vm, pointer)?;
        let kind = match environment.kind()? {
            // An extension is initialised under a frame like a file's, but with no code.
            Kind::Body if pc == 0 => Kind::Hidden,
            kind => kind,
        };
        Some(Self { address, kind, pc, iseq, environment })
    }

    pub fn runs_bytecode(&self) -> bool {
        !matches!(self.kind, Kind::CMethod | Kind::Hidden)
    }

    /// Whether it is the outermost frame that one call of `vm_exec` runs.
    pub fn is_entry(&self) -> bool {
        self.runs_bytecode() && self.environment.flags & FINISH_FLAG != 0
    }

    /// Whether the frame below is C's. Such a frame is an entry, but is marked as one only after it has been pushed.
    pub fn is_called_from_c(&self, vm: &Vm<'_>) -> bool {
        let caller = Self::read(vm, self.address.wrapping_add(vm.offsets.control_frame_bytes));
        caller.is_some_and(|caller| !caller.runs_bytecode())
    }

    /// Where YJIT's code goes when the frame returns. It is zero in a frame that the interpreter has run from its start.
    pub fn jit_return(vm: &Vm<'_>, address: u64) -> Option<u64> {
        vm.word(address.checked_add(vm.offsets.control_frame_bytes)?.checked_sub(8)?, 0)
    }

    /// The method that the frame's code is written in.
    #[inline]
    pub fn scope(&self, vm: &Vm<'_>) -> Option<Scope> {
        let mut environment = self.environment;
        let mut is_in_eval = false;
        for _ in 0..MAX_NESTING {
            let kind = environment.kind()?;
            is_in_eval |= kind == Kind::Eval;
            if matches!(kind, Kind::Method | Kind::CMethod) {
                return Some(Scope {
                    method: Some(Method::read(vm, environment.method_or_scope)?),
                    is_in_eval,
                });
            }
            let outer = environment.outer & !3;
            if environment.flags & LOCAL_FLAG != 0 || outer == 0 {
                return Some(Scope { method: None, is_in_eval });
            }
            environment = Environment::read(vm, outer)?;
        }
        None
    }
}

pub struct Scope {
    pub method: Option<Method>,
    /// The code was compiled from a string, so it can be freed while its method lives on.
    pub is_in_eval: bool,
}

/// A method entry with its definition.
#[derive(Clone, Copy)]
pub struct Method {
    pub owner: u64,
    /// The iseq, or the C function.
    pub implementation: u64,
    /// The ID of the name that it was defined with.
    pub id: u64,
    /// No two definitions ever have the same.
    pub serial: u64,
}

impl Method {
    #[inline]
    fn read(vm: &Vm<'_>, address: u64) -> Option<Self> {
        let mut entry = Object::read(vm, address)?;
        // A method that uses `$~` keeps its entry inside the object that holds that variable.
        if entry.is(Internal::SpecialVariables) {
            entry = Object::read(vm, entry.words[1])?;
        }
        if !entry.is(Internal::MethodEntry) {
            return None;
        }
        let [_, _, definition, _, owner] = entry.words;
        let [_type, implementation, _, _, id, serial] = vm.words(definition)?;
        Some(Self { owner, implementation, id, serial })
    }
}
