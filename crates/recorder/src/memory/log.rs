//! Keeping every update of one process, encoded as in a file.

use tickscope_format::records::Start;
use tickscope_probe::sys;
use tickscope_wire::Counter;

use crate::encoding::{Recorder, Unsymbolized};
use crate::update::{Metadata, ProcessId, Update};

pub(super) struct Log {
    pub recorder: Recorder<Vec<u8>>,
    process: ProcessId,
}

impl Log {
    pub fn new(start: &Start, metadata: impl IntoIterator<Item = Metadata>) -> Box<Self> {
        let mut recorder = Recorder::new(Vec::new(), start);
        let process = recorder.add_process(sys::pid(), start.time_ns, tickscope_os::process_name());
        for metadata in metadata {
            recorder.add_metadata(process, &metadata);
        }
        Box::new(Self { recorder, process })
    }

    pub fn accept(&mut self, update: &Update<'_>) {
        self.recorder.apply(self.process, update);
    }

    pub fn snapshot(&mut self, counters: &[(Counter, u64)], end_ns: u64) -> Unsymbolized {
        for &(counter, total) in counters {
            self.recorder.set_counter(counter, total);
        }
        self.recorder.snapshot(end_ns)
    }
}
