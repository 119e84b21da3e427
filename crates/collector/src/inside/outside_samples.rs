//! Completing the samples that the sampler of `tickscope-outside` takes of running threads with their kernel frames.

use std::sync::Mutex;

use tickscope_recorder::catalog::{Catalog, Reference};
use tickscope_recorder::{SampleHeader, Update};
use tickscope_symbols::Kernel;
use tickscope_wire::event::{Frame, Source};

use super::waits::Stack;
use crate::kernel::{KernelModules, running_kernel};

/// The bits of a kernel's address that a frame has no room for.
const KERNEL_HIGH_BITS: u64 = 3 << 62;

#[derive(Default)]
pub struct OutsideSamples {
    kernel_modules: KernelModules,
    /// Kernel frames have been left out for want of names.
    pub lacks_kernel: bool,
}

impl OutsideSamples {
    pub fn take(
        &mut self,
        sample: SampleHeader,
        frames: &[u64],
        references: &[Reference],
        catalog: &Mutex<Catalog>,
        accept: &mut impl FnMut(Update<'_>),
    ) {
        let is_of_user = |&frame: &u64| !Frame(frame).in_module() || frame < Kernel::FIRST_ADDRESS;
        let (mut frames, in_kernel) =
            frames.split_at(frames.iter().rposition(is_of_user).map_or(0, |last| last + 1));
        let mut whole = Vec::new();
        if !in_kernel.is_empty() {
            if let Some(kernel) = running_kernel() {
                whole.extend(frames);
                let addresses = in_kernel.iter().map(|frame| frame | KERNEL_HIGH_BITS);
                self.kernel_modules.add_frames(kernel, addresses, &mut whole, accept);
                frames = &whole;
            } else {
                self.lacks_kernel = true;
            }
        }
        if sample.source == Source::KernelTick && frames.is_empty() {
            let Stack { frames, references, .. } = Stack::stand_in("[kernel]", sample, catalog);
            return accept(Update::Sample(sample, &frames, &references));
        }
        accept(Update::Sample(sample, frames, references));
    }
}
