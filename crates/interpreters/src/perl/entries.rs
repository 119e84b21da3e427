//! Finding the places on the native stack where C entered Perl.
//!
//! Perl code is run by a *run loop*, `Perl_runops_standard`. Its caller tells what kind of context it was begun for.

use tickscope_reader::NativeStack;

use super::offsets::PerlLayout;
use super::values::Heap;

/// The native functions that matter here.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    RunLoop,
    /// `perl_run`, which runs the main program.
    Run,
    /// `perl_parse`, which compiles it.
    Parse,
    /// `Perl_call_sv`.
    Call,
    /// `Perl_eval_sv`.
    Eval,
    /// `Perl_amagic_call`, which calls an overloaded operator.
    Overload,
}

pub fn role(layout: &PerlLayout, native: NativeStack<'_>, index: usize) -> Option<Role> {
    let pc = native.0.get(index)?.pc;
    let extents = [
        (layout.runops_start..layout.runops_end, Role::RunLoop),
        (layout.debug_runops_start..layout.debug_runops_end, Role::RunLoop),
        (layout.run_start..layout.run_end, Role::Run),
        (layout.parse_start..layout.parse_end, Role::Parse),
        (layout.call_start..layout.call_end, Role::Call),
        (layout.eval_start..layout.eval_end, Role::Eval),
        (layout.overload_start..layout.overload_end, Role::Overload),
    ];
    extents.into_iter().find(|(extent, _)| extent.contains(&pc)).map(|(_, role)| role)
}

/// The outermost native frame with one of these roles.
pub fn outermost(layout: &PerlLayout, native: NativeStack<'_>, roles: &[Role]) -> Option<usize> {
    (0..native.end()).rfind(|&index| role(layout, native, index).is_some_and(|role| roles.contains(&role)))
}

pub fn runs_perl(layout: &PerlLayout, native: NativeStack<'_>) -> bool {
    outermost(layout, native, &[Role::RunLoop]).is_some()
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EntryKind {
    Main,
    /// For one call of a sub, or one string eval.
    Call,
    /// For one run of a block, under a context that can outlast the run.
    Inline,
}

/// The entries of a native stack, innermost first, each with the index of the frame that runs its code.
#[derive(Clone)]
pub struct Entries<'a> {
    heap: &'a Heap<'a>,
    native: NativeStack<'a>,
    index: usize,
    /// The innermost JMPENV that has not been passed.
    env: u64,
}

impl<'a> Entries<'a> {
    pub fn new(heap: &'a Heap<'a>, native: NativeStack<'a>, top_env: u64) -> Self {
        Self { heap, native, index: 0, env: top_env }
    }

    fn role(&self, index: usize) -> Option<Role> {
        role(&self.heap.layout, self.native, index)
    }

    /// Whether a frame has set a JMPENV. Frames have to be asked for in order.
    fn catches(&mut self, index: usize) -> Option<bool> {
        let extent = self.native.extent(index)?;
        while self.env < extent.start {
            self.env = self.heap.memory.read_u64(self.env).filter(|&outer| outer > self.env)?;
        }
        Some(extent.contains(&self.env))
    }
}

impl Iterator for Entries<'_> {
    type Item = (EntryKind, usize);

    fn next(&mut self) -> Option<Self::Item> {
        // Between the run loop of `docatch` and the one before it lie `docatch` and at most the op that called it.
        const MAX_CATCH_DISTANCE: usize = 3;
        // The run loop that has taken over from the next one out, and the last such loop that was passed.
        let mut taken_over: Option<(usize, usize)> = None;
        while self.index < self.native.end() {
            let index = self.index;
            let caller = index.checked_add(1)?;
            self.index = caller;
            let running = match taken_over {
                Some((running, last)) if index.wrapping_sub(last) <= MAX_CATCH_DISTANCE => running,
                _ => index,
            };
            match self.role(index) {
                // It counts as an entry even with no run loop, since its code is a frame while it is compiled.
                Some(Role::Eval) => return Some((EntryKind::Call, running)),
                Some(Role::RunLoop) => {}
                _ => continue,
            }
            let kind = match self.role(caller) {
                Some(Role::Call | Role::Eval | Role::Overload) => EntryKind::Call,
                Some(Role::Run) => EntryKind::Main,
                // `run_body` lies between, unless it was inlined.
                _ if self.role(caller.checked_add(1)?) == Some(Role::Run) => EntryKind::Main,
                // An eval in a callback goes on in a new run loop under `docatch`, which stays after the eval has ended.
                // The compiler folds constants in a run loop too. Neither has a context of its own.
                _ if self.catches(caller) == Some(true) => {
                    taken_over = Some((running, index));
                    continue;
                }
                _ => EntryKind::Inline,
            };
            self.index = caller.checked_add(1)?;
            return Some((kind, running));
        }
        None
    }
}
