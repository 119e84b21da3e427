//! What one recording has been told of one process, and the numbers that it gave to those things.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::{FxHashMap, FxHashSet};
use tickscope_format::ChunkWriter;
use tickscope_format::records::{self, Anchor, Code, CodeBody, CodeEnd, CodeLines, Definition, SourceFile};
use tickscope_wire::Wait;
use tickscope_wire::event::{Tags, ThreadKey};

use super::modules::{AddressSpace, Modules};
use super::stacks::{LastStack, Stacks};
use crate::catalog::{CodeSite, PlacedCode, Reference, name_after};
use crate::update::ProcessId;

/// Past this many, the code, names and tags that have been written are forgotten, and written again at their next use.
const MAX_REMEMBERED: usize = 1 << 18;

/// A recording numbers things in the order of their records. These are the counts so far, of all its processes.
#[derive(Default)]
pub(super) struct Counts {
    pub processes: u32,
    pub threads: u32,
    pub nodes: u32,
    pub tags: u32,
    pub code: u32,
    /// Those that have been written, by their addresses, which they keep while they are here.
    pub source_files: FxHashMap<usize, Arc<SourceFile>>,
}

pub(super) fn next_number(count: &mut u32) -> u32 {
    std::mem::replace(count, *count + 1)
}

#[derive(Default)]
pub(super) struct RecordedThread {
    /// A thread gets a record, and so a number, only at its first sample.
    pub number: Option<u32>,
    pub name: String,
    pub last_stack: LastStack,
}

pub(super) struct RecordedBlock {
    pub number: u64,
    pub allocated_ns: u64,
}

#[derive(PartialEq, Eq, Hash)]
enum Written {
    Code { serial: u64 },
    Definition { id: u64 },
    ReadCode { id: u32 },
    CodeLines { id: u32, offset: u32 },
    CodeBody { id: u32 },
}

#[derive(Default)]
pub(super) struct RecordedProcess {
    /// No other process, in any recording, has the same. It marks the code that has been written for this one.
    serial: u64,
    pub number: u32,
    pub threads: FxHashMap<ThreadKey, RecordedThread>,
    pub stacks: Stacks,
    pub space: AddressSpace,
    tags: FxHashMap<(Tags, Wait), u32>,
    written: FxHashSet<Written>,
    /// The code whose end has not been written, by its serial, with its number.
    open_code: BTreeMap<u64, (u32, Arc<PlacedCode>)>,
    /// How the record of its free will refer to each block, by the block's id.
    pub blocks: FxHashMap<u64, RecordedBlock>,
    pub last_heap_event_ns: u64,
    /// The anchors that samples have referred to, and how many of those have been written.
    anchors: Arc<Vec<u64>>,
    anchors_written: usize,
}

impl RecordedThread {
    #[inline]
    pub fn number(
        &mut self,
        process: u32,
        key: ThreadKey,
        counts: &mut Counts,
        out: &mut ChunkWriter<impl Write>,
    ) -> u32 {
        *self.number.get_or_insert_with(|| {
            out.put(&records::Thread { process, tid: key.tid, name: self.name.clone() });
            next_number(&mut counts.threads)
        })
    }
}

impl RecordedProcess {
    pub fn new(number: u32) -> Self {
        Self { serial: ProcessId::unused().0, number, ..Self::default() }
    }

    /// Writes the tags if they are new. Number zero is for no tags.
    #[inline]
    pub fn tags_number(
        &mut self,
        (tags, wait): (Tags, Wait),
        counts: &mut Counts,
        out: &mut ChunkWriter<impl Write>,
    ) -> u32 {
        if tags == Tags::default() && wait == Wait::default() {
            return 0;
        }
        *self.tags.entry((tags, wait)).or_insert_with(|| {
            out.put(&records::Tags {
                process: self.number,
                isolate: tags.isolate,
                state: tags.state_id(),
                labels: tags.labels,
                class: tags.class.into(),
                wait: wait.state as u8,
                lock_kind: wait.kind as u8,
                lock_address: wait.address,
            });
            next_number(&mut counts.tags) + 1
        })
    }

    /// Writes the code and the definitions that the recording does not have yet.
    #[inline]
    pub fn write_references(
        &mut self,
        references: &[Reference],
        counts: &mut Counts,
        out: &mut ChunkWriter<impl Write>,
    ) {
        if self.written.len().max(self.tags.len()) > MAX_REMEMBERED {
            self.written.clear();
            self.tags.clear();
        }
        for reference in references {
            match reference {
                Reference::Definition(definition) => self.write_definition(definition, out),
                Reference::Site(site) => self.write_site(site, counts, out),
                Reference::Script(_, place) => {
                    if let Some(site) = &place.site {
                        self.write_site(site, counts, out);
                    }
                }
                Reference::SourceFile(file) => {
                    counts.source_files.entry(Arc::as_ptr(file).addr()).or_insert_with(|| {
                        out.put(&**file);
                        Arc::clone(file)
                    });
                }
                Reference::Anchors(all) if all.len() > self.anchors.len() => self.anchors = Arc::clone(all),
                Reference::Anchors(_) => {}
                // The mark on the code saves a lookup for each frame.
                Reference::Code(code) if code.written_by.load(Relaxed) == self.serial => {}
                Reference::Code(code) => self.write_code(code, counts, out),
            }
        }
    }

    /// Writes the anchors that are new, and has their lines looked up.
    #[inline]
    pub fn write_anchors(&mut self, modules: &mut Modules, out: &mut ChunkWriter<impl Write>) {
        for &address in &self.anchors[self.anchors_written..] {
            out.put(&Anchor { process: self.number, address });
            modules.add_address(&mut self.space, address, false);
        }
        self.anchors_written = self.anchors.len();
    }

    fn write_definition(&mut self, definition: &Definition, out: &mut ChunkWriter<impl Write>) {
        if self.written.insert(Written::Definition { id: definition.id }) {
            out.put(&Definition { process: self.number, ..definition.clone() });
        }
    }

    fn write_site(&mut self, site: &CodeSite, counts: &mut Counts, out: &mut ChunkWriter<impl Write>) {
        let CodeSite { ref code, offset, ref calls, ref written_by } = *site;
        let (process, id) = (self.number, code.id);
        if written_by.load(Relaxed) != self.serial {
            written_by.store(self.serial, Relaxed);
            if self.written.insert(Written::ReadCode { id }) {
                let mut info = code.info.clone();
                if let Some(function) = code.original.get() {
                    name_after(&mut info, function);
                }
                out.put(&Code {
                    process,
                    time_ns: code.first_sampled_ns.get().copied().unwrap_or(0),
                    start: code.addresses.start,
                    length: code.addresses.end - code.addresses.start,
                    info,
                    targets: Vec::new(),
                    id: id.into(),
                });
                counts.code += 1;
            }
            if !calls.is_empty() && self.written.insert(Written::CodeLines { id, offset }) {
                for (function, _) in calls {
                    self.write_definition(function, out);
                }
                let calls = calls.iter().map(|(function, line)| (function.id, *line)).collect();
                out.put(&CodeLines { process, id: id.into(), offset, calls });
            }
        }
        if let Some(bytes) = code.bytes.get()
            && code.bytes_written_by.load(Relaxed) != self.serial
        {
            code.bytes_written_by.store(self.serial, Relaxed);
            if self.written.insert(Written::CodeBody { id }) {
                out.put(&CodeBody { process, id: id.into(), bytes: bytes.clone() });
            }
        }
    }

    fn write_code(&mut self, code: &Arc<PlacedCode>, counts: &mut Counts, out: &mut ChunkWriter<impl Write>) {
        code.written_by.store(self.serial, Relaxed);
        if !self.written.insert(Written::Code { serial: code.serial })
            || self.open_code.contains_key(&code.serial)
        {
            return;
        }
        out.put(&Code {
            process: self.number,
            time_ns: code.from_ns,
            start: code.addresses.start,
            length: code.addresses.end - code.addresses.start,
            info: (*code.info).clone(),
            targets: code.targets.get().cloned().unwrap_or_default(),
            id: 0,
        });
        self.open_code.insert(code.serial, (next_number(&mut counts.code), Arc::clone(code)));
    }

    pub fn close_ended_code(&mut self, out: &mut ChunkWriter<impl Write>) {
        self.open_code.retain(|_, (number, code)| {
            let Some(&(time_ns, collected)) = code.ended.get() else { return true };
            out.put(&CodeEnd { code: *number, time_ns, collected });
            false
        });
    }
}
