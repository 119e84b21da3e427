//! This module decides whether the process can host the agent. Where it cannot, every interposer passes straight through.

use tickscope_probe::go;
use tickscope_probe::modules::Library;
use tickscope_wire::Obstacle;

use crate::binding::{imports, rebind};

const DT_PREINIT_ARRAY: usize = 32;

/// What keeps the agent from sampling here, if anything. This calls nothing of libc's that a sanitizer would have to be
/// ready for.
pub fn obstacle() -> Option<Obstacle> {
    if !imports::is_glibc() {
        return Some(Obstacle::OtherLibc);
    }
    let program = Library::program();
    if has_conflicting_sanitizer(program) {
        Some(Obstacle::Sanitizer)
    } else if program.is_some_and(bypasses_libc) {
        Some(Obstacle::BypassesLibc)
    } else if !imports::are_all_there() {
        Some(Obstacle::OldGlibc)
    } else {
        None
    }
}

/// Whether the process has a sanitizer other than AddressSanitizer, which alone leaves signals and threads as they are.
fn has_conflicting_sanitizer(program: Option<Library<'_>>) -> bool {
    // GCC's static runtimes export no name of their own. They start before all libraries, and stand in for libc's functions.
    let is_linked_in = |program: Library<'_>| {
        program.value(DT_PREINIT_ARRAY).is_some() && program.definition(c"sigaction").is_some()
    };
    !imports::has_address_sanitizer() && (imports::has_other_sanitizer() || program.is_some_and(is_linked_in))
}

/// Whether this is a Go program that sets signal actions without libc. It would replace our handler unseen, and then
/// get our signals.
fn bypasses_libc(program: Library<'_>) -> bool {
    go::is_in(&program) && !rebind::references(&program).any(|(name, _)| name == c"sigaction")
}
