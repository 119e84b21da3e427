//! Reading what the probe has written into one process's arena: its lanes, its ring of notices and its counters.
//!
//! The process can write anything there, so whatever does not decode is counted as corrupt and passed over.

use std::sync::Mutex;

use rustc_hash::FxHashMap;
use tickscope_guests::Interpreter;
use tickscope_os::mappings::as_path;
use tickscope_recorder::catalog::{Catalog, Reference};
use tickscope_recorder::{Allocation, Metadata, SampleHeader, Update, lock};
use tickscope_wire::event::{
    BlockClass, BlockKind, Event, Frame, Free, Load, NoticePart, Sample, Tags, ThreadKey, TimerChoice,
    WallTime,
};
use tickscope_wire::ring::{Corrupt, Reader};
use tickscope_wire::{Arena, Counter, Settings, Wait};

use super::classes::Classes;
use super::gdb_jit;
use super::interpreters::{LaneLabels, LaneNumbers, Sources, text_of};
use super::regions::Regions;

/// A notice is refused at its source well before it is this long.
const MAX_NOTICE_BYTES: usize = 200 << 20;
/// A free that is dated further than this after a read began has had its time overwritten.
const LONGEST_READ_NS: u64 = 3_600_000_000_000;

pub enum ArenaEvent<'a> {
    Update(Update<'a>),
    /// These two are for the engine, which gives threads their perf events.
    NewThread {
        key: ThreadKey,
        wants_timer: bool,
    },
    TimerChoice(TimerChoice),
    WallTime(WallTime),
    /// A walk has met an interpreter's code.
    Interpreter(Box<Interpreter>),
    /// Corruption may have taken some of a lane's definitions of functions.
    NamesLost,
}

pub struct ArenaReader {
    lanes: Vec<Lane>,
    notices: NoticeReader,
    decoder: Decoder,
    /// The arena's counters as of the last read.
    counted: Vec<u64>,
}

#[derive(Default)]
struct Lane {
    reader: Reader,
    /// The last sample's frames, root first. Corruption empties it, so that no later sample builds on it.
    stack: Vec<u64>,
    numbers: LaneNumbers,
    labels: LaneLabels,
}

impl ArenaReader {
    pub fn new(pid: u32) -> Self {
        let decoder = Decoder {
            references: Vec::new(),
            finished_stack: Vec::new(),
            waiting_frees: Vec::new(),
            classes: Classes::default(),
            regions: Regions::default(),
            sources: Sources::new(pid),
            guest_named_threads: FxHashMap::default(),
        };
        Self {
            lanes: Vec::new(),
            notices: NoticeReader { pid, ..NoticeReader::default() },
            decoder,
            counted: Vec::new(),
        }
    }

    pub fn regions(&mut self) -> &mut Regions {
        &mut self.decoder.regions
    }

    /// Hands over all that has been written since the last call, and returns the share of the fullest ring that was in use.
    /// `began_ns` is a time before the call, and `buffer` is scratch space that any number of readers can share.
    pub fn read(
        &mut self,
        arena: Arena<'_>,
        buffer: &mut Vec<u64>,
        catalog: &Mutex<Catalog>,
        began_ns: u64,
        mut accept: impl FnMut(ArenaEvent<'_>),
    ) -> f64 {
        let lane_words = arena.layout().lane_words;
        buffer.resize(buffer.len().max(lane_words), 0);
        self.lanes.resize_with(self.lanes.len().max(arena.lanes_used()), Lane::default);
        // The lanes' ends are fixed first, so that every notice that came before one of their samples is read before it.
        let rings = || (0..).map_while(|index| arena.ring(index));
        for (lane, ring) in self.lanes.iter_mut().zip(rings()) {
            lane.reader.catch_up(ring);
        }
        let mut fullest = self.notices.read(arena, buffer, catalog, &mut accept);
        let mut late_code = Vec::new();
        lock(catalog).find_late_code(&mut late_code);
        if !late_code.is_empty() {
            accept(ArenaEvent::Update(Update::LateCode(&late_code)));
        }
        for (lane, ring) in self.lanes.iter_mut().zip(rings()) {
            let mut words_read = 0;
            while let Some(record) = lane.reader.next(ring, buffer).transpose() {
                let outcome = record.and_then(|(kind, words)| {
                    words_read += words.len() + 1;
                    let event = Event::decode(kind, words).ok_or(Corrupt)?;
                    self.decoder.decode(event, lane, catalog, &mut accept)
                });
                if outcome.is_err() {
                    lane.stack.clear();
                    if !lane.numbers.is_empty() || !lane.labels.is_empty() {
                        // No frame must get the name that its number had before.
                        (lane.numbers, lane.labels) = Default::default();
                        accept(ArenaEvent::NamesLost);
                    }
                    accept(ArenaEvent::Update(Update::Count(Counter::LostCorrupt, 1)));
                }
            }
            fullest = fullest.max(words_read as f64 / lane_words as f64);
        }
        self.decoder.end_read(began_ns, arena.is_closed(), &mut accept);
        self.counted.resize(Counter::ALL.len(), 0);
        for (&counter, counted) in Counter::ALL.iter().zip(&mut self.counted) {
            let total = arena.counter(counter);
            if total > *counted {
                accept(ArenaEvent::Update(Update::Count(counter, total - *counted)));
                *counted = total;
            }
        }
        fullest
    }
}

/// Puts notices together from their parts, and applies them to the catalog.
#[derive(Default)]
struct NoticeReader {
    pid: u32,
    reader: Reader,
    /// The parts so far of a notice. `None` between notices, and after a part was lost.
    partial: Option<Vec<u8>>,
}

impl NoticeReader {
    /// Returns the share of the ring that was in use.
    fn read(
        &mut self,
        arena: Arena<'_>,
        buffer: &mut [u64],
        catalog: &Mutex<Catalog>,
        accept: &mut impl FnMut(ArenaEvent<'_>),
    ) -> f64 {
        let Some(ring) = arena.notices() else { return 0.0 };
        self.reader.catch_up(ring);
        let mut words_read = 0;
        while let Some(record) = self.reader.next(ring, buffer).transpose() {
            let outcome = record.ok().and_then(|(kind, words)| {
                words_read += words.len() + 1;
                self.add_part(Event::decode(kind, words)?, catalog)
            });
            if outcome.is_none() {
                self.partial = None;
                accept(ArenaEvent::Update(Update::Count(Counter::LostCorrupt, 1)));
            }
        }
        words_read as f64 / ring.capacity() as f64
    }

    /// Returns `None` if the part or its notice is corrupt.
    fn add_part(&mut self, event: Event<'_>, catalog: &Mutex<Catalog>) -> Option<()> {
        let Event::Notice(NoticePart { is_first, is_last, bytes }) = event else { return None };
        let mut notice = if is_first { Vec::new() } else { self.partial.take()? };
        notice.extend(bytes.iter());
        self.partial = (notice.len() <= MAX_NOTICE_BYTES).then_some(notice);
        if !is_last {
            return Some(());
        }
        let notice = self.partial.take()?;
        match tickscope_wire::gdb_jit::Notice::split_from(&notice) {
            Some((notice, bytes)) => gdb_jit::apply_notice(&notice, bytes, self.pid, catalog),
            None => lock(catalog).apply_notice(&notice),
        }
    }
}

/// Turns the events in lanes into updates.
struct Decoder {
    /// Scratch space for what one event refers to.
    references: Vec<Reference>,
    /// Scratch space for a stack whose lane's numbers have been turned into frames.
    finished_stack: Vec<u64>,
    /// A free can be in an earlier lane than its allocation, so it waits until that is sure to have been read.
    waiting_frees: Vec<Free>,
    classes: Classes,
    regions: Regions,
    sources: Sources,
    /// The serial number, by thread id, of each thread that an interpreted program has named.
    guest_named_threads: FxHashMap<u32, u32>,
}

impl Decoder {
    fn decode(
        &mut self,
        event: Event<'_>,
        Lane { stack, numbers, labels, .. }: &mut Lane,
        catalog: &Mutex<Catalog>,
        accept: &mut impl FnMut(ArenaEvent<'_>),
    ) -> Result<(), Corrupt> {
        self.references.clear();
        let update = match event {
            Event::Sample { sample, cost_ns } => {
                let shared = sample.shared_frames as usize;
                if shared > stack.len() || shared + sample.new_frames.len() > *Settings::DEPTHS.end() as usize
                {
                    return Err(Corrupt);
                }
                stack.truncate(shared);
                stack.extend(sample.new_frames.iter().rev());
                let Sample { thread, time_ns, weight_ns, mut tags, source, end, rule_misses, block, .. } =
                    sample;
                labels.translate(&mut tags, &mut self.references);
                let mut catalog = lock(catalog);
                let mut frames = &stack[..];
                if frames.iter().any(|&frame| Frame(frame).as_lane_function().is_some()) {
                    self.finished_stack.clone_from(stack);
                    numbers.translate(&mut self.finished_stack, time_ns, &mut catalog, &mut self.references);
                    frames = &self.finished_stack;
                }
                catalog.find_references(tags, frames, time_ns, &mut self.references);
                if let Some(block) = block {
                    let allocation = Allocation { thread, time_ns, tags, end, block, is_carried: false };
                    if block.kind == BlockKind::Mapping {
                        self.regions.add_mapping(allocation, frames, &self.references);
                        return Ok(());
                    }
                    if tags.class == BlockClass::FOLLOWS {
                        self.classes.hold(allocation, frames, &self.references);
                        return Ok(());
                    }
                    Update::Allocation(allocation, frames, &self.references)
                } else {
                    let (wall_ns, repeats) = (0, 0);
                    let header = SampleHeader {
                        thread,
                        time_ns,
                        event: 0,
                        weight_ns,
                        wall_ns,
                        wait: Wait::default(),
                        repeats,
                        tags,
                        source,
                        end,
                        cost_ns,
                        rule_misses,
                    };
                    Update::Sample(header, frames, &self.references)
                }
            }
            Event::Switch(switch) => {
                let tags = Tags { isolate: switch.isolate, ..Tags::default() };
                lock(catalog).find_references(tags, &[], switch.time_ns, &mut self.references);
                Update::Switch(switch, &self.references)
            }
            Event::Mark(mark) => {
                let catalog = lock(catalog);
                let names =
                    [mark.name.into(), mark.isolate].into_iter().filter_map(|id| catalog.definition(id));
                self.references.extend(names.cloned().map(Reference::Definition));
                Update::Mark(mark, &self.references)
            }
            Event::Thread(thread) => {
                accept(ArenaEvent::NewThread { key: thread.key, wants_timer: thread.wants_timer });
                if self.guest_named_threads.get(&thread.key.tid) == Some(&thread.key.serial) {
                    return Ok(());
                }
                Update::Metadata(Metadata::Thread { key: thread.key, name: padded_name(&thread.name) })
            }
            Event::GuestThreadName(named) => {
                self.guest_named_threads.insert(named.thread.tid, named.thread.serial);
                Update::Metadata(Metadata::Thread { key: named.thread, name: text_of(named.name) })
            }
            Event::StartFolder(folder) => {
                self.sources.start_folder = Some(as_path(&Vec::from_iter(folder.0.iter())));
                return Ok(());
            }
            Event::Function(function) => {
                numbers.define(&function, &mut self.sources, catalog);
                return Ok(());
            }
            Event::Site(site) => {
                numbers.define_site(&site, catalog);
                return Ok(());
            }
            Event::LabelSet(set) => {
                labels.define(&set);
                return Ok(());
            }
            Event::CodeBytes(piece) => {
                numbers.add_code_bytes(&piece);
                return Ok(());
            }
            Event::Interpreter(event) => {
                accept(ArenaEvent::Interpreter(Box::new(Interpreter::from_words(event.0).ok_or(Corrupt)?)));
                return Ok(());
            }
            Event::Load(Load { time_ns, start, end, bias, headers, build_id, path }) => {
                let (build_id, path) = (build_id.iter().collect(), path.iter().collect());
                Update::Metadata(Metadata::Load(
                    Load { time_ns, start, end, bias, headers, build_id, path },
                    None,
                ))
            }
            Event::Unload(unload) => Update::Metadata(Metadata::Unload(unload)),
            Event::Free(free) => {
                self.waiting_frees.push(free);
                return Ok(());
            }
            Event::BlockClass(class) => {
                self.classes.name(class.id, text_of(class.name));
                return Ok(());
            }
            Event::Region(region) => {
                self.regions.add_change(region);
                return Ok(());
            }
            Event::ManagedHeap(heap) => Update::Metadata(Metadata::ManagedHeap {
                runtime: text_of(heap.runtime),
                refusal: text_of(heap.refusal),
            }),
            Event::TimerChoice(choice) => {
                accept(ArenaEvent::TimerChoice(choice));
                return Ok(());
            }
            Event::WallTime(wall_time) => {
                accept(ArenaEvent::WallTime(wall_time));
                return Ok(());
            }
            Event::Notice(_) => return Err(Corrupt),
        };
        accept(ArenaEvent::Update(update));
        Ok(())
    }

    /// Hands over the frees from before the read began, whose allocations it has therefore seen.
    fn end_read(&mut self, began_ns: u64, is_last: bool, accept: &mut impl FnMut(ArenaEvent<'_>)) {
        self.references.clear();
        let accept = &mut |update: Update<'_>| accept(ArenaEvent::Update(update));
        self.classes.end_read(began_ns, is_last, accept);
        // A block is withdrawn as a pool's chunk before it is freed, whichever lanes the two came by.
        self.waiting_frees.sort_by_key(|free| !free.is_pool_chunk);
        let during_read = began_ns + 1..=began_ns + LONGEST_READ_NS;
        self.regions.settle(|time_ns| !during_read.contains(&time_ns), accept);
        for free in self.waiting_frees.extract_if(.., |free| !during_read.contains(&free.time_ns)) {
            self.classes.release(free.id, accept);
            accept(Update::Free(free));
        }
    }
}

/// The text in a name that the kernel pads with zeros.
pub(super) fn padded_name(name: &[u8]) -> String {
    String::from_utf8_lossy(name.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}
