//! Injected updates, through a pipeline, into each kind of store.

use std::io::{Read, Seek};
use std::sync::{Arc, Mutex, mpsc};

use tickscope_format::records::{Interpreter, Process, Start};
use tickscope_format::{Recording, TimedRecord};
use tickscope_recorder::memory::{Keep, MemoryStore};
use tickscope_recorder::{
    Allocation, Feed, FileStore, Filter, InterpreterInfo, Metadata, Pipeline, ProcessId, Recorder,
    SampleHeader, Store, Subscriber, Update, start_record,
};
use tickscope_symbols::SymbolReader;
use tickscope_wire::Counter;
use tickscope_wire::event::{Block, Free, Tags};

const PERIOD_NS: u64 = 1000;

fn start() -> Start {
    Start { heap_interval: 1, period_ns: PERIOD_NS, ..start_record(0, 0, 1000, 2) }
}

fn started<S: Store>(
    id: ProcessId,
    store: S,
    isolates_only: bool,
    feed: Option<Arc<Mutex<Feed>>>,
) -> Pipeline<S> {
    let mut pipeline = Pipeline::new(Filter::new(&start(), isolates_only), store, feed);
    pipeline.accept(id, &Update::ProcessStarted(Process::default()));
    pipeline
}

fn in_memory(id: ProcessId, keep: Keep, isolates_only: bool) -> Pipeline<MemoryStore> {
    let feed = Arc::new(Mutex::new(Feed::new(start())));
    started(id, MemoryStore::new(start(), id, Arc::clone(&feed), keep, false), isolates_only, Some(feed))
}

/// The recordings that a file, a log in memory and a window make of the same updates.
fn recordings(isolates_only: bool, send: impl Fn(ProcessId, &mut dyn Subscriber)) -> Vec<Recording> {
    let id = ProcessId::unused();
    let store = FileStore::new(Recorder::new(tempfile::tempfile().unwrap(), &start()), &[]);
    let mut pipeline = started(id, store, isolates_only, None);
    send(id, &mut pipeline);
    let (mut file, mut bytes) = (pipeline.store.finish_names(|_| {}).finish(100).unwrap(), Vec::new());
    file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
    let mut recordings = vec![Recording::from_bytes(bytes).unwrap()];
    for keep in [Keep::Everything, Keep::Shared(100)] {
        let mut pipeline = in_memory(id, keep, isolates_only);
        send(id, &mut pipeline);
        recordings.push(snapshot(&mut pipeline));
    }
    recordings
}

fn snapshot(pipeline: &mut Pipeline<MemoryStore>) -> Recording {
    let pending = pipeline.store.snapshot();
    pending.into_unsymbolized().symbolize(&mut SymbolReader::new(Vec::new())).unwrap()
}

fn described(recording: &Recording) -> Vec<String> {
    let mut lines = Vec::new();
    let describe = |record: &TimedRecord| match record {
        TimedRecord::Sample(sample) => format!("{} ns, {:?}", sample.cpu_ns, sample.end),
        TimedRecord::Allocation(allocation) => format!("{} bytes at {}", allocation.size, allocation.time_ns),
        TimedRecord::Free(free) => format!("free {} at {}", free.block, free.time_ns),
        TimedRecord::Switch(_) => "switch".into(),
        TimedRecord::Mark(_) => "mark".into(),
    };
    recording.for_each_timed(&mut |_| {}, |record| lines.push(describe(record))).unwrap();
    lines
}

fn sample(weight_ns: u64, isolate: u64) -> SampleHeader {
    SampleHeader { weight_ns, tags: Tags { isolate, ..Tags::default() }, ..SampleHeader::default() }
}

#[test]
fn every_store_frees_the_block_whose_free_was_lost_and_no_other() {
    let send = |id, pipeline: &mut dyn Subscriber| {
        for number in 1..=3 {
            let block = Block { id: 10 * number, size: 100 * number, interval: 1, ..Block::default() };
            pipeline.accept(
                id,
                &Update::Allocation(Allocation { time_ns: number, block, ..Allocation::default() }, &[], &[]),
            );
        }
        pipeline.accept(id, &Update::Free(Free { id: 10, time_ns: 5, is_pool_chunk: false }));
        pipeline.accept(id, &Update::StillLive(&[30].into_iter().collect(), 7));
        // The free turns up after all.
        pipeline.accept(id, &Update::Free(Free { id: 20, time_ns: 9, is_pool_chunk: false }));
    };
    for recording in recordings(false, send) {
        assert_eq!(
            described(&recording),
            ["100 bytes at 1", "200 bytes at 2", "300 bytes at 3", "free 1 at 5", "free 2 at 7"]
        );
    }
}

#[test]
fn every_store_counts_the_time_outside_isolates_without_its_samples() {
    let send = |id, pipeline: &mut dyn Subscriber| {
        pipeline.accept(id, &Update::Sample(sample(700, 0), &[], &[]));
        pipeline.accept(id, &Update::Sample(sample(900, 1), &[], &[]));
    };
    for recording in recordings(true, send) {
        assert_eq!(described(&recording), ["900 ns, Root"]);
        assert_eq!(recording.contents.counter(Counter::OutsideIsolatesNs), 700);
    }
}

#[test]
fn every_store_and_every_later_recording_has_the_interpreter() {
    let info =
        InterpreterInfo { address: 7, name: "Lua".into(), version: "5.0".into(), refusal: "old".into() };
    let InterpreterInfo { address, name, version, refusal } = info.clone();
    let expected = [Interpreter { process: 0, address, name, version, refusal }];
    let update = Update::Metadata(Metadata::Interpreter(info));
    for recording in recordings(false, |id, pipeline| pipeline.accept(id, &update)) {
        assert_eq!(recording.contents.interpreters, expected);
    }

    let (id, mut feed) = (ProcessId::unused(), Feed::new(start()));
    feed.apply(id, &Update::ProcessStarted(Process::default()));
    feed.apply(id, &update);
    feed.apply(id, &update);
    let tap = feed.open_time(10);
    let later = feed.cut_time(tap, 20).unwrap().symbolize(&mut SymbolReader::new(Vec::new())).unwrap();
    assert_eq!(later.contents.interpreters, expected);
}

#[test]
fn a_session_takes_its_own_rate_and_depth_from_a_shared_engine_and_nothing_while_paused() {
    let id = ProcessId::unused();
    let mut pipeline = in_memory(id, Keep::Everything, false);
    pipeline.filter.shared_engine_period_ns = Some(PERIOD_NS / 4);
    for is_paused in [false, true] {
        pipeline.filter.is_paused = is_paused;
        for _ in 0..12 {
            pipeline.accept(id, &Update::Sample(sample(PERIOD_NS / 4, 0), &[1, 2, 3], &[]));
        }
    }
    assert_eq!(described(&snapshot(&mut pipeline)), ["1000 ns, Depth"; 3]);
}

#[test]
fn a_full_table_of_blocks_is_warned_of_once() {
    let (id, (warn, warnings)) = (ProcessId::unused(), mpsc::channel());
    let mut pipeline = in_memory(id, Keep::Everything, false);
    pipeline.on_block_table_full(move || warn.send(()).unwrap());
    pipeline.accept(id, &Update::Count(Counter::LateFrees, 1));
    assert_eq!(warnings.try_iter().count(), 0);
    for _ in 0..2 {
        pipeline.accept(id, &Update::Count(Counter::UnrecordedStoreFull, 4));
    }
    assert_eq!(warnings.try_iter().count(), 1);
    assert_eq!(snapshot(&mut pipeline).contents.counter(Counter::UnrecordedStoreFull), 8);
}
