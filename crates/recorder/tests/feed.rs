//! A day of a busy service, injected, leaves the feed no larger than its first hours did.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tickscope_format::records::{CodeInfo, Process, Register, Start};
use tickscope_recorder::catalog::Catalog;
use tickscope_recorder::{Allocation, Feed, Metadata, ProcessId, SampleHeader, Update, start_record};
use tickscope_wire::event::{Block, Frame, Free, Tags, ThreadKey};

static HELD: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: it is the system's allocator, with a count.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HELD.fetch_add(layout.size(), Relaxed);
        // SAFETY: passed on to the caller.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HELD.fetch_sub(layout.size(), Relaxed);
        // SAFETY: passed on to the caller.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn memory_stays_flat_while_threads_processes_code_and_stacks_never_repeat() {
    const INTERVALS: u64 = 8640;
    let mut feed = Feed::new(Start { heap_interval: 1, ..start_record(0, 0, 1000, 64) });
    let add_process = |feed: &mut Feed, pid: u64| {
        let id = ProcessId::unused();
        feed.apply(id, &Update::ProcessStarted(Process { pid: pid as u32, ..Process::default() }));
        id
    };
    let (main, mut catalog, mut uses) = (add_process(&mut feed, 1), Catalog::default(), Vec::new());
    feed.keep_recent();
    let (all_allocations, of_time, of_heap) = (feed.open_heap(0), feed.open_time(0), feed.open_heap(0));
    let mut peaks = [0; 4];
    for interval in 0..INTERVALS {
        let (time_ns, thread) = (interval * 10_000_000_000, ThreadKey { tid: interval as u32, serial: 0 });
        let worker = add_process(&mut feed, 2 + interval);
        feed.apply(
            main,
            &Update::Metadata(Metadata::Thread { key: thread, name: format!("pool-{interval}") }),
        );
        for step in 0..200 {
            let (id, process) = (200 * interval + step, if step == 0 { worker } else { main });
            let info = CodeInfo { name: format!("f{id}"), ..CodeInfo::default() };
            catalog.register(Register {
                id,
                time_ns: time_ns + step,
                start: 0x1000 + 16 * step,
                length: 16,
                info,
            });
            let frames = [Frame::new(0x1000 + 16 * step, false).0, Frame::new(0x10_0000 + id, false).0];
            uses.clear();
            catalog.find_references(Tags::default(), &frames, time_ns + step, &mut uses);
            feed.apply(
                process,
                &Update::Sample(
                    SampleHeader { thread, time_ns, weight_ns: 1, ..SampleHeader::default() },
                    &frames,
                    &uses,
                ),
            );
            if step % 4 == 0 {
                let block = Block { id, size: 10, interval: 1, ..Block::default() };
                feed.apply(
                    process,
                    &Update::Allocation(
                        Allocation { thread, time_ns, block, ..Allocation::default() },
                        &frames,
                        &uses,
                    ),
                );
                feed.apply(process, &Update::Free(Free { id, time_ns, is_pool_chunk: false }));
            }
        }
        feed.apply(worker, &Update::ProcessEnded(Some(time_ns)));
        feed.apply(main, &Update::ThreadsEnded(&[thread]));
        feed.tidy(time_ns);
        drop((feed.cut_time(of_time, time_ns).unwrap(), feed.cut_heap(of_heap, time_ns).unwrap()));
        let peak = &mut peaks[(4 * interval / INTERVALS) as usize];
        *peak = HELD.load(Relaxed).max(*peak);
    }
    assert!(peaks[3] < peaks[1] + peaks[1] / 20, "{peaks:?}");
    let state = feed.heap(all_allocations, 0).unwrap();
    let other = state.other[1];
    assert_eq!(
        other + state.into_unsymbolized().1.iter().map(|values| values[1]).sum::<i64>(),
        INTERVALS as i64 * 500
    );
}
