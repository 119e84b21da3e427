//! Telling the collector of a Go program before its first sample. Go samples its heap only once the collector has switched
//! that on, and a program that mostly sleeps allocates for a long time before it gives a sample.

use std::os::unix::fs::MetadataExt;

use tickscope_guests::Language;
use tickscope_os::outside::Task;
use tickscope_probe::sys;
use tickscope_wire::event;

use crate::process::Process;
use crate::sampler::Sampler;

impl Sampler {
    pub fn introduce_go_programs(&mut self) {
        if !self.options.heaps || !self.options.reads_interpreters || !self.options.samples_running() {
            return;
        }
        let new = self.processes.iter().filter(|(_, process)| !process.is_introduced);
        for pid in Vec::from_iter(new.map(|(&pid, _)| pid)) {
            if self.is_sampled(pid, sys::now_ns()) {
                self.introduce(Task::main_of(pid));
            }
        }
    }

    fn introduce(&mut self, task: Task) -> Option<()> {
        let process = self.processes.get_mut(&task.pid)?;
        // In an `exec`, the program is mapped some time after we hear of it.
        process.modules.meet_file(task.path("exe").metadata().ok()?.ino())?;
        process.is_introduced = true;
        process.search(task, false);
        let mut interpreters = process.modules.interpreters.iter().flatten();
        let go = interpreters.find(|found| found.language == Language::Go)?.to_words();
        self.open_lane(task)?;
        let Process { lane, modules, began_ns, .. } = self.processes.get_mut(&task.pid)?;
        lane.as_mut()?.write(|writer, ring| {
            modules.announce(*began_ns, |load| load.write(writer, ring))?;
            event::Interpreter(&go).write(writer, ring)
        })
    }
}
