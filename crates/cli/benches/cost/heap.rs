//! What sampling the heap adds to an allocation and its free.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::process::Command;

use tickscope::{Allocator, Options};
use tickscope_testkit::{Run, thread_cpu_ns, tool};

use crate::measure::{Bench, Series, scratch};
use crate::profilers::library;

/// Mixed sizes with 1,024 blocks live. Returns the nanoseconds for a pair.
#[inline(never)]
fn allocation_pairs(allocator: &impl GlobalAlloc, count: usize) -> f64 {
    let (mut slots, mut random, began) =
        ([(std::ptr::null_mut::<u8>(), Layout::new::<u8>()); 1024], 1_u32, thread_cpu_ns());
    for turn in 0..count + slots.len() {
        random = random.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        let (block, layout) = &mut slots[turn % 1024];
        // SAFETY: each block is freed once, with the layout that it was made with.
        unsafe {
            if !block.is_null() {
                allocator.dealloc(*block, *layout);
            }
            *layout = Layout::from_size_align_unchecked(16 + (random >> 24) as usize, 8);
            *block = if turn < count { black_box(allocator.alloc(*layout)) } else { std::ptr::null_mut() };
        }
    }
    (thread_cpu_ns() - began) as f64 / count as f64
}

/// Each run times itself against glibc's own entry points, by turns in one process.
fn preloaded(bench: &Bench) {
    let (Some((heaptrack, jemalloc)), scratch) =
        (tool("heaptrack").zip(library("libjemalloc.so.2")), scratch())
    else {
        return;
    };
    scratch.build("pairs.c", "");
    for threads in [1, 2] {
        let ratio = |command: &mut Command, rounds: u64| {
            let said = command
                .args(["./pairs", &threads.to_string(), &bench.scaled(rounds).to_string()])
                .succeeds()
                .stdout;
            said.lines().find_map(|line| line.parse::<f64>().ok()).expect("a ratio")
        };
        let under_jemalloc = |settings: &str| {
            ratio(scratch.command("env").env("LD_PRELOAD", jemalloc).env("MALLOC_CONF", settings), 100)
        };
        let [alone, ours, jemallocs, heaptracks, every] = bench.repeat(|| {
            [
                ratio(&mut scratch.command("env"), 200),
                ratio(&mut scratch.tickscope("record --heap --"), 200),
                under_jemalloc("prof:true") / under_jemalloc("prof:false"),
                ratio(&mut scratch.command(&heaptrack), 5),
                ratio(&mut scratch.tickscope("record --heap=1 -o /dev/null --"), 5),
            ]
        });
        // A program's own calls go through its procedure linkage table, which the entry points here do not.
        let [ours, heaptracks, every] = [ours, heaptracks, every].map(|ratios| ratios.over(&alone));
        ours.print(&format!("malloc and free under --heap, against plain; threads: {threads}"), "times");
        jemallocs.print("  jemalloc with its profiler, against jemalloc without", "times");
        heaptracks.print("  heaptrack, which records every one", "times");
        every.print("  --heap=1, which does too", "times");
    }
}

pub fn run(bench: &Bench) {
    preloaded(bench);
    let wrapped = Allocator::new(System);
    let added = || {
        let rounds = (0..bench.scaled(200))
            .map(|_| allocation_pairs(&wrapped, 100_000) - allocation_pairs(&System, 100_000));
        Series(rounds.collect()).median()
    };
    bench.show("A plain pair", "ns", || allocation_pairs(&System, 1_000_000));
    bench.show("What the wrapper adds to a pair, no session", "ns", added);
    let _session =
        Options::new().heap_interval(Options::DEFAULT_HEAP_INTERVAL).cpu(false).start().expect("a session");
    bench.show("What the wrapper adds to a pair, in a session", "ns", added);
}
