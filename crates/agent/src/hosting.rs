//! Whether this process can host the agent. Where it cannot, every interposer passes straight through.

use tickscope_probe::go;
use tickscope_probe::modules::Library;
use tickscope_wire::Obstacle;

use crate::{imports, rebind};

/// A tag in the dynamic section.
const PREINIT_ARRAY: usize = 32;

/// It calls nothing of libc's that a sanitizer would have to be ready for.
pub fn obstacle() -> Option<Obstacle> {
    if !imports::is_glibc() {
        return Some(Obstacle::OtherLibc);
    }
    let program = Library::program();
    if has_sanitizer(program) {
        Some(Obstacle::Sanitizer)
    } else if program.is_some_and(bypasses_libc) {
        Some(Obstacle::BypassesLibc)
    } else if !imports::are_all_there() {
        Some(Obstacle::OldGlibc)
    } else {
        None
    }
}

/// AddressSanitizer alone leaves signals and threads as they are.
fn has_sanitizer(program: Option<Library<'_>>) -> bool {
    // GCC's static runtimes export no name of their own. They start before all libraries, and stand in for libc's functions.
    let is_linked_in = |program: Library<'_>| {
        program.value(PREINIT_ARRAY).is_some() && program.definition(c"sigaction").is_some()
    };
    !imports::has_address_sanitizer() && (imports::has_other_sanitizer() || program.is_some_and(is_linked_in))
}

/// Such a program would replace our handler unseen, and then get our signals.
fn bypasses_libc(program: Library<'_>) -> bool {
    go::is_in(&program) && !rebind::references(&program).any(|(name, _)| name == c"sigaction")
}
