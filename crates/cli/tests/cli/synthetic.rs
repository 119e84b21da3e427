//! Recordings made of injected samples, for tests that need exact figures.

use std::sync::Arc;

use tickscope_format::records::{Definition, Start};
use tickscope_recorder::catalog::Reference;
use tickscope_recorder::{
    Allocation, InterpreterInfo, Metadata, ProcessId, Recorder, SampleHeader, start_record,
};
use tickscope_symbols::{Answer, SourceLine};
use tickscope_testkit::Scratch;
use tickscope_wire::event::{
    Block, BlockKind, Frame, Free, IsolateSwitch, Load, Source, Tags, ThreadKey, WalkEnd,
};

pub const MS: u64 = 1_000_000;
const BIAS: u64 = 0x5000_0000;
const FUNCTION_BYTES: u64 = 0x100;

pub struct Synthetic {
    pub recorder: Recorder<Vec<u8>>,
    pub process: ProcessId,
    functions: Vec<String>,
    pub tick: SampleHeader,
    pub uses: Vec<Reference>,
    pub file: &'static str,
    /// That of the next allocations.
    pub kind: BlockKind,
    pub interval: u64,
}

impl Synthetic {
    pub fn new() -> Self {
        Self::with(|_| {})
    }

    pub fn with_heap() -> Self {
        Self::with(|start| start.heap_interval = 1)
    }

    pub fn with(change: impl FnOnce(&mut Start)) -> Self {
        let mut start = Start {
            command: vec!["demo".into()],
            engine: "perf".into(),
            ..start_record(0, 4 * MS, 1000, 1024)
        };
        change(&mut start);
        let mut recorder = Recorder::new(Vec::new(), &start);
        let process = Self::add_process(&mut recorder, 10, "demo");
        let thread = ThreadKey { tid: 10, serial: 0 };
        let tick = SampleHeader {
            thread,
            weight_ns: MS,
            source: Source::Perf,
            end: WalkEnd::Root,
            ..SampleHeader::default()
        };
        let mut synthetic = Self {
            recorder,
            process,
            functions: Vec::new(),
            tick,
            uses: Vec::new(),
            file: "/src/demo.c",
            kind: BlockKind::Malloc,
            interval: 1,
        };
        synthetic.thread(10, "main");
        synthetic
    }

    fn add_process(recorder: &mut Recorder<Vec<u8>>, pid: u32, name: &str) -> ProcessId {
        let process = recorder.add_process(pid, 0, name.into());
        let path = b"/no/such/demo".to_vec();
        let load = Load {
            time_ns: 0,
            start: BIAS,
            end: 2 * BIAS,
            bias: BIAS,
            headers: 0,
            build_id: vec![0xab; 8],
            path,
        };
        recorder.add_metadata(process, &Metadata::Load(load, None));
        process
    }

    /// Later samples come from this process.
    pub fn process(&mut self, pid: u32, name: &str) {
        self.process = Self::add_process(&mut self.recorder, pid, name);
        self.thread(pid, name);
    }

    pub fn thread(&mut self, tid: u32, name: &str) {
        self.tick.thread.tid = tid;
        self.recorder
            .add_metadata(self.process, &Metadata::Thread { key: self.tick.thread, name: name.into() });
    }

    /// The process's program holds this interpreter.
    pub fn interpreter(&mut self, name: &str, version: &str, refusal: &str) {
        let [name, version, refusal] = [name, version, refusal].map(String::from);
        let info = InterpreterInfo { address: BIAS, name, version, refusal };
        self.recorder.add_metadata(self.process, &Metadata::Interpreter(info));
    }

    pub fn define(&mut self, texts: &[&str]) -> u64 {
        let id = self.uses.len() as u64 + 1;
        self.uses.push(Reference::Definition(Arc::new(Definition {
            id,
            texts: texts.iter().map(|&text| text.into()).collect(),
            ..Definition::default()
        })));
        id
    }

    /// A frame on the first line of a guest function in `app.js`.
    pub fn guest_frame(&mut self, name: &str, line: u32) -> u64 {
        let id = self.uses.len() as u64 + 1;
        let texts = [name, "app.js"].into_iter().map(Into::into).collect();
        self.uses.push(Reference::Definition(Arc::new(Definition {
            id,
            texts,
            line,
            ..Definition::default()
        })));
        Frame::interpreted(id as u32, line).0
    }

    /// What `work` adds is in an isolate and a state, and has the isolate's name as its tenant.
    pub fn inside(&mut self, isolate: &str, state: &str, work: impl FnOnce(&mut Self)) {
        let (isolate, labels, state) =
            (self.define(&[isolate]), self.define(&["tenant", isolate]), self.define(&[state]) as u32);
        let switch = |synthetic: &mut Self, entered: bool| {
            let switch = IsolateSwitch {
                thread: synthetic.tick.thread,
                time_ns: synthetic.tick.time_ns,
                isolate,
                entered,
            };
            synthetic.recorder.add_switch(synthetic.process, &switch, &synthetic.uses);
        };
        self.tick.tags = Tags { isolate, labels, state, class: 0 };
        switch(self, true);
        work(self);
        switch(self, false);
        self.tick.tags = Tags::default();
    }

    /// Each function is on the line ten times its number in order of appearance.
    pub fn frame(&mut self, name: &str) -> u64 {
        let index = self.functions.iter().position(|known| known == name).unwrap_or_else(|| {
            let (number, module) = (self.functions.len() as u64, 0);
            let (address, name) = (number * FUNCTION_BYTES, name.to_owned());
            self.functions.push(name.clone());
            let addresses = address..address + FUNCTION_BYTES;
            self.recorder.add_answer(Answer::Symbol { module, addresses, name, linkage_name: String::new() });
            let line =
                SourceLine { name: String::new(), file: self.file.into(), line: 10 * (number as u32 + 1) };
            self.recorder.add_answer(Answer::Lines { module, address, lines: vec![line] });
            self.functions.len() - 1
        });
        Frame::new(BIAS + index as u64 * FUNCTION_BYTES, true).0
    }

    /// Adds samples of a millisecond each, a millisecond apart.
    pub fn add(&mut self, count: u64, stack: &[&str]) {
        let frames: Vec<u64> = stack.iter().map(|name| self.frame(name)).collect();
        self.add_frames(count, &frames);
    }

    pub fn add_frames(&mut self, count: u64, frames: &[u64]) {
        for _ in 0..count {
            self.recorder.add_sample(self.process, &self.tick, frames, &self.uses);
            self.tick.time_ns += MS;
        }
    }

    /// Returns the block's id.
    pub fn allocate(&mut self, size: u64, stack: &[&str]) -> u64 {
        let frames: Vec<u64> = stack.iter().map(|name| self.frame(name)).collect();
        self.allocate_frames(size, &frames)
    }

    pub fn allocate_frames(&mut self, size: u64, frames: &[u64]) -> u64 {
        let SampleHeader { thread, time_ns, tags, end, .. } = self.tick;
        let allocation = Allocation {
            is_carried: false,
            thread,
            time_ns,
            tags,
            end,
            block: Block { id: time_ns, size, interval: self.interval, kind: self.kind },
        };
        self.recorder.add_allocation(self.process, &allocation, frames, &self.uses);
        self.tick.time_ns += MS;
        time_ns
    }

    pub fn free(&mut self, id: u64) {
        self.recorder.add_free(self.process, Free { id, time_ns: self.tick.time_ns, is_pool_chunk: false });
        self.tick.time_ns += MS;
    }

    pub fn bytes(self) -> Vec<u8> {
        self.recorder.finish(self.tick.time_ns).unwrap()
    }

    pub fn save(self) -> Scratch {
        let scratch = crate::scratch();
        scratch.write("tickscope.tks", self.bytes());
        scratch
    }
}

/// A hundred samples: recursion, a shared leaf, two threads, two processes and a cut stack.
pub fn example() -> Scratch {
    let mut recording = Synthetic::new();
    recording.add(40, &["main", "parse", "copy"]);
    recording.add(20, &["main", "eval", "eval", "eval"]);
    recording.add(10, &["main", "eval", "copy"]);
    recording.thread(11, "sweeper");
    recording.add(15, &["start", "sweep"]);
    recording.process(20, "helper");
    recording.add(10, &["main"]);
    recording.tick.end = WalkEnd::Depth;
    recording.add(5, &["eval", "copy"]);
    recording.save()
}

/// A hundred samples and three blocks over 105 ms: acme from 1 to 54 ms, zenith until 85, then another thread.
pub fn tenants() -> Synthetic {
    let mut recording = Synthetic::with_heap();
    recording.tick.time_ns = MS;
    recording.inside("acme", "running", |recording| {
        recording.add(30, &["main", "eval", "copy"]);
        let first = recording.allocate(1000, &["main", "eval"]);
        recording.allocate(500, &["main", "eval", "copy"]);
        recording.add(20, &["main", "eval", "eval"]);
        recording.free(first);
    });
    recording.inside("zenith", "compiling", |recording| {
        recording.allocate(200, &["main", "parse"]);
        recording.add(30, &["main", "parse", "copy"]);
    });
    recording.thread(11, "sweeper");
    recording.add(20, &["start", "sweep"]);
    recording
}
