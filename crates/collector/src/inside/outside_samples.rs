//! Completing the samples that the sampler of `tickscope-outside` writes: their wall time, their kernel frames, and a name for
//! those with no stack.

use std::sync::Mutex;

use rustc_hash::FxHashMap;
use tickscope_recorder::catalog::{Catalog, Reference};
use tickscope_recorder::{SampleHeader, Update, lock};
use tickscope_symbols::Kernel;
use tickscope_wire::event::{Frame, Source, ThreadKey, WallTime};

use crate::kernel::{KernelModules, running_kernel};

/// The bits of a kernel's address that a frame has no room for.
const KERNEL_HIGH_BITS: u64 = 3 << 62;

#[derive(Default)]
pub struct OutsideSamples {
    wall_clock: bool,
    /// With wall time, each thread's last sample. Its CPU time is zero once it has been handed over.
    last: FxHashMap<ThreadKey, (SampleHeader, Vec<u64>, Vec<Reference>)>,
    /// The threads that the last sweep found ended.
    ending: Vec<ThreadKey>,
    kernel_modules: KernelModules,
    /// Kernel frames have been left out for want of names.
    pub lacks_kernel: bool,
}

impl OutsideSamples {
    #[allow(dead_code, reason = "only the outside engine calls it, and other platforms have none")]
    pub fn new(wall_clock: bool) -> Self {
        Self { wall_clock, ..Self::default() }
    }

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
        let stand_in = match sample.source {
            Source::KernelTick if frames.is_empty() => Some("[kernel]"),
            Source::Asleep if frames.is_empty() => Some("[asleep]"),
            _ => None,
        };
        if let Some(name) = stand_in {
            let (mut catalog, mut references) = (lock(catalog), Vec::new());
            let frames = [Frame::interpreted(catalog.define_function(name, "", 0), 0).0];
            catalog.find_references(sample.tags, &frames, sample.time_ns, &mut references);
            drop(catalog);
            return self.keep_or_accept(sample, &frames, &references, accept);
        }
        self.keep_or_accept(sample, frames, references, accept);
    }

    fn keep_or_accept(
        &mut self,
        sample: SampleHeader,
        frames: &[u64],
        references: &[Reference],
        accept: &mut impl FnMut(Update<'_>),
    ) {
        if self.wall_clock {
            self.last.insert(sample.thread, (sample, frames.to_vec(), references.to_vec()));
        } else {
            accept(Update::Sample(sample, frames, references));
        }
    }

    pub fn add_wall_time(
        &mut self,
        WallTime { thread, time_ns, wall_ns, rounds }: WallTime,
        accept: &mut impl FnMut(Update<'_>),
    ) {
        if let Some((last, frames, references)) = self.last.get_mut(&thread) {
            let (weight_ns, repeats) = (std::mem::take(&mut last.weight_ns), rounds.saturating_sub(1));
            accept(Update::Sample(
                SampleHeader { time_ns, weight_ns, wall_ns, repeats, ..*last },
                frames,
                references,
            ));
        }
    }

    /// Returns the threads that the sweep before this one found, because a thread's last samples come after its end.
    pub fn delay_ends(&mut self, ended: Vec<ThreadKey>) -> Vec<ThreadKey> {
        for thread in &self.ending {
            self.last.remove(thread);
        }
        std::mem::replace(&mut self.ending, ended)
    }
}
