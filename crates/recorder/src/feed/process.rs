//! What the feed knows of one running process: what names its stacks, and its live blocks.

use std::collections::VecDeque;
use std::io::Write;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tickscope_format::records::{Process, Start};

use crate::catalog::Reference;
use crate::encoding::Recorder;
use crate::history::History;
use crate::stored::StoredUpdate;
use crate::update::{ProcessId, Update};

/// A live block's code can be named after the block was sampled. So many pieces of such code are remembered.
const MAX_LATE_CODE: usize = 4096;

/// All that a new recording needs to be told in order to name a process's stacks.
#[derive(Clone)]
pub(crate) struct ProcessInfo {
    record: Process,
    pub history: History,
    late_code: VecDeque<Reference>,
}

impl ProcessInfo {
    pub fn add_late_code(&mut self, code: &[Reference]) {
        self.late_code.extend(code.iter().cloned());
        self.late_code.drain(..self.late_code.len().saturating_sub(MAX_LATE_CODE));
    }

    pub fn introduce(&self, id: ProcessId, start: &Start, recorder: &mut Recorder<impl Write>) {
        recorder.apply(id, &Update::ProcessStarted(self.record.clone()));
        for metadata in self.history.metadata_for(start) {
            recorder.add_metadata(id, &metadata);
        }
        if start.samples_heap() {
            recorder.apply(id, &Update::LateCode(&Vec::from(self.late_code.clone())));
        }
    }
}

pub(crate) struct RunningProcess {
    pub info: ProcessInfo,
    /// The allocations of the sampled blocks that have not been freed, by id.
    pub live_blocks: FxHashMap<u64, Arc<StoredUpdate>>,
}

impl RunningProcess {
    pub fn new(record: Process) -> Self {
        let info = ProcessInfo { record, history: History::default(), late_code: VecDeque::new() };
        Self { info, live_blocks: FxHashMap::default() }
    }

    /// Tells a new recording of the process, and of its live blocks if the recording has the heap.
    pub fn introduce(&self, id: ProcessId, start: &Start, recorder: &mut Recorder<impl Write>) {
        self.info.introduce(id, start, recorder);
        if !start.samples_heap() {
            return;
        }
        let mut allocations = Vec::from_iter(self.live_blocks.values());
        allocations.sort_unstable_by_key(|allocation| allocation.time_ns());
        for allocation in allocations {
            allocation.replay(|update| recorder.apply(id, update));
        }
        // The allocations have given threads the names that they had then.
        for thread in self.info.history.threads() {
            recorder.add_metadata(id, &thread);
        }
    }
}
