//! Turning the kernel's addresses into frames, for the engines that get them from perf.

use std::sync::OnceLock;

use tickscope_recorder::{Metadata, Update};
use tickscope_symbols::Kernel;
use tickscope_wire::event::Frame;

/// What to tell a user from whom the kernel's addresses are hidden.
#[allow(dead_code, reason = "only the engines for Linux say it")]
pub const HIDDEN_KERNEL: &str = "kernel frames are left out, because /proc/kallsyms hides its addresses; run tickscope with sudo, or set kernel.kptr_restrict to 0";

/// It is read at the first call, which takes about a tenth of a second. `None` if its addresses are hidden.
pub fn running_kernel() -> Option<&'static Kernel> {
    static KERNEL: OnceLock<Option<Kernel>> = OnceLock::new();
    KERNEL.get_or_init(|| Kernel::parse(&tickscope_os::kernel::symbols())).as_ref()
}

/// The kernel's modules that one process has announced.
#[derive(Default)]
pub struct KernelModules(Vec<usize>);

impl KernelModules {
    /// Adds frames to a stack. `addresses` are root first, and each is inside an instruction.
    pub fn add_frames(
        &mut self,
        kernel: &Kernel,
        addresses: impl Iterator<Item = u64>,
        frames: &mut Vec<u64>,
        accept: &mut impl FnMut(Update<'_>),
    ) {
        for address in addresses {
            let (module, placed) = kernel.place(address);
            if !self.0.contains(&module) {
                self.0.push(module);
                let (load, file) = kernel.load_of(module);
                accept(Update::Metadata(Metadata::Load(load, Some(file))));
            }
            frames.push(Frame::new(placed, true).0);
        }
    }
}
