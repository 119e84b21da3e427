//! A recording that is written to a file as its updates arrive.

use std::fs::File;
use std::path::PathBuf;

use crate::encoding::Recorder;
use crate::pipeline::Store;
use crate::symbolizer::SymbolizerThread;
use crate::timer::PeriodicTimer;
use crate::update::{ProcessId, Update};

pub struct FileStore {
    pub recorder: Recorder<File>,
    /// How much of the recording is live blocks and names, which a recording that followed it would need again.
    pub overhead_bytes: u64,
    symbolizer: SymbolizerThread,
    /// Flushing bounds what is lost if we are killed.
    flush_timer: PeriodicTimer,
}

impl FileStore {
    pub fn new(recorder: Recorder<File>, debug_folders: &[PathBuf]) -> Self {
        Self {
            overhead_bytes: recorder.record_bytes(),
            recorder,
            symbolizer: SymbolizerThread::start(debug_folders),
            flush_timer: PeriodicTimer::every_ms(100),
        }
    }

    /// Writes the names that are still missing, and gives the recorder back to be finished. `progress` is told the
    /// share that is done.
    pub fn finish_names(mut self, progress: impl FnMut(f64)) -> Recorder<File> {
        // Names can take long, and the samples must survive if we are killed meanwhile.
        self.recorder.write_counters();
        self.recorder.flush();
        self.symbolizer.request(self.recorder.take_requests());
        self.symbolizer.finish(|answer| self.recorder.add_answer(answer), progress);
        self.recorder
    }
}

impl Store for FileStore {
    fn accept(&mut self, process: ProcessId, update: &Update<'_>) {
        self.recorder.apply(process, update);
    }

    fn live_blocks(&self, process: ProcessId) -> Vec<u64> {
        self.recorder.live_blocks(process)
    }

    fn maintain(&mut self) {
        self.symbolizer.request(self.recorder.take_requests());
        let bytes_before = self.recorder.record_bytes();
        for answer in self.symbolizer.answers_so_far() {
            self.recorder.add_answer(answer);
        }
        self.overhead_bytes += self.recorder.record_bytes().saturating_sub(bytes_before);
        if self.flush_timer.is_due() {
            self.recorder.flush();
        }
    }
}
