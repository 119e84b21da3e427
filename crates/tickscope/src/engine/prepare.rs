//! Getting the process ready for its first walk.

use std::sync::Once;

use tickscope_os::process::Process;
use tickscope_symbols::{Image, ModuleFile};

/// Later calls cost next to nothing, and a signal handler may make them.
pub(crate) fn prepare() {
    static PREPARED: Once = Once::new();
    PREPARED.call_once(|| {
        tickscope_os::prepare_once();
        index_program();
    });
}

/// `cc -static` leaves out the index of the unwind tables, and with it the only header that says where they are.
fn index_program() {
    let tables = |bias: u64| {
        let image = Image::read(ModuleFile::open(&Process::current().executable())?)?;
        let (frames, index) = image.index_in_memory(bias)?;
        Some((image.headers, frames, &*index.leak()))
    };
    // SAFETY: those are the addresses of `.eh_frame` in a file that has those headers.
    unsafe { tickscope_probe::modules::index_program(tables) };
}
