//! Recording allocations.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::process::Stdio;

use tickscope_testkit::{
    Folded, Run, SAMPLED_HEAP_TOLERANCE, Sandbox, assert_near, in_parallel, library, tool, unprivileged_tool,
    wait_until,
};

use crate::{built, number, scratch};

fn jemalloc() -> Option<String> {
    library("libjemalloc.so.2", "libjemalloc2")
}

#[test]
fn every_c_function_is_exact_over_glibc_and_jemalloc() {
    in_parallel();
    let scratch = built("heap.c");
    for preload in [Some(String::new()), jemalloc()].into_iter().flatten() {
        let ran = scratch
            .tickscope("record --heap=1 -- ./heap forms")
            .env("LD_PRELOAD", preload)
            .unprivileged()
            .succeeds();
        assert_eq!(scratch.assert_heap_exact(&ran), 12);
        let objects = scratch.folded("--metric live-objects");
        assert_eq!([objects.directly(&["main", "empty"]), objects.directly(&["main", "by_calloc"])], [5, 2]);
    }
}

#[test]
fn every_new_and_delete_is_exact_wherever_it_comes_from() {
    in_parallel();
    let Some(jemalloc) = tool("c++").and(jemalloc()) else { return };
    let scratch = scratch();
    let linked = format!("-Wl,--no-as-needed {jemalloc}");
    for (flags, preload, sites) in [
        ("", "", 12),
        ("", &jemalloc, 16),
        ("-Wl,-z,now -fno-plt", &jemalloc, 16),
        (&*format!("-no-pie {linked}"), "", 16),
    ] {
        scratch.build("operators.cc", &format!("-std=c++17 {flags}"));
        let ran = scratch.tickscope("record --heap=1 -- ./operators").env("LD_PRELOAD", preload).succeeds();
        assert_eq!(scratch.assert_heap_exact(&ran), sites, "{flags} {preload}");
    }
}

#[test]
fn a_plugin_keeps_its_own_operator_new() {
    in_parallel();
    let Some(_) = tool("c++") else { return };
    let scratch = scratch();
    scratch.build("operators.cc", "-DPLUGIN -shared -fPIC -o plugin.so");
    scratch.build("operators.cc", "-DHOST -Wl,--as-needed");
    scratch.command("./operators").succeeds();
    scratch.record("--heap=1 -- ./operators");
    assert_eq!(scratch.folded("--metric live-bytes").at_leaf("own_calls"), 4);
}

#[test]
fn wrappers_and_allocators_that_call_themselves_are_unharmed_and_counted_once() {
    in_parallel();
    let Some(_) = tool("c++") else { return };
    let scratch = scratch();
    scratch.build("layers.cc", "-DALLOCATOR -fno-builtin -shared -fPIC -Wl,-z,initfirst -o liblayers.so");
    scratch.build("layers.cc", "-fno-builtin -Wno-sized-deallocation -L. -llayers -Wl,-rpath,$ORIGIN");
    let ran = scratch.record("--heap=1 -- ./layers");
    assert_eq!(scratch.assert_heap_exact(&ran), 2);
    assert_eq!(scratch.folded("--metric alloc-bytes").through(&["zeroed"]), 3000);
}

#[test]
fn processes_that_take_turns_do_not_add_up_to_a_peak() {
    let scratch = built("heap.c");
    scratch.record("--heap=1 -- ./heap in-turn");
    assert_eq!(
        ["peak-bytes", "live-bytes"]
            .map(|metric| scratch.folded(&format!("--metric {metric}")).at_leaf("early")),
        [10 << 20, 30 << 20]
    );
}

#[test]
fn constructors_exit_destructors_and_forked_children_are_exact() {
    in_parallel();
    let scratch = built("heap.c");
    for flags in ["", "--no-cpu", "--clock wall"] {
        let ran = scratch.record(&format!("--heap=1 {flags} -- ./heap lifetimes"));
        assert_eq!(scratch.assert_heap_exact(&ran), 4);
        let modules = scratch.rows("--by module --metric alloc-bytes");
        assert!(
            modules.iter().all(|row| !row["name"].as_str().unwrap().contains("tickscope")),
            "{modules:?}"
        );
        // `main` has an array of variable length, so a sleeper's stack can end there. An allocation's may not.
        let allocations = scratch.folded("--metric alloc-objects");
        assert_eq!(allocations.through(&["[incomplete]"]), 0, "{allocations}");
    }
}

#[test]
fn sampled_sites_are_within_a_twentieth_beside_cpu_time() {
    in_parallel();
    let scratch = built("allocs.c");
    let ran = scratch.record("--heap=32K -- ./allocs");
    assert_eq!(scratch.assert_heap_true("", &ran), 4);
    assert_near(
        "objects",
        scratch.folded("--metric alloc-objects").at_leaf("churn_small"),
        16 << 20,
        SAMPLED_HEAP_TOLERANCE,
    );
    assert!(scratch.folded("").through(&["churn_small"]) > 0);
}

#[test]
fn mixed_sizes_sizes_that_add_up_to_the_interval_and_brief_threads_are_unbiased() {
    in_parallel();
    let scratch = built("heap.c");
    let ran = scratch.record("--heap=256K -- ./heap brief");
    assert_eq!(scratch.assert_heap_true("--ignore in_constructor", &without_constructor(ran)), 1);
    let ran = without_constructor(scratch.record("--heap -- ./heap mixed"));
    assert_eq!(scratch.assert_heap_true("", &ran), 3);
    assert_near(
        "objects",
        scratch.folded("--metric alloc-objects").at_leaf("small_and_huge"),
        ran.truth("objects"),
        SAMPLED_HEAP_TOLERANCE,
    );
}

#[test]
fn the_default_interval_suits_a_small_program_and_is_unbiased_while_it_grows() {
    in_parallel();
    let scratch = built("heap.c");
    scratch.record("--heap --no-cpu -- ./heap small 1");
    let report = scratch.report("--metric live-bytes");
    assert!(report["thin"].is_null() && (250..450).contains(&number(&report["samples"])), "{report}");
    // Over so many processes, the standard error of each sum is about 0.5%.
    scratch.record("--heap --no-cpu -- ./heap small 200");
    let allocated = scratch.folded("--metric alloc-bytes");
    assert_near("early", allocated.at_leaf("early"), 200 * 200_000, 0.025);
    assert_near("late", allocated.at_leaf("late"), 200 * 600_000, 0.025);
}

/// Its one small block is hardly ever sampled.
fn without_constructor(ran: tickscope_testkit::Ran) -> tickscope_testkit::Ran {
    tickscope_testkit::Ran { stdout: ran.stdout.replace("truth in_constructor", ""), ..ran }
}

#[test]
fn blocks_that_threads_pass_to_each_other_leave_only_the_leak() {
    let scratch = built("heap.c");
    let ran = scratch.record("--heap=1 --heap-blocks 5000 -- ./heap relay");
    scratch.assert_heap_exact(&ran);
    assert_eq!(scratch.folded("--metric live-objects").through(&["relayed"]), 0);
    assert_eq!(scratch.folded("--metric alloc-objects").at_leaf("relayed"), 480_000);
}

#[test]
fn it_all_survives_a_kill() {
    in_parallel();
    let scratch = built("heap.c");
    let ran = scratch.tickscope("record --heap=1 -- ./heap killed").run();
    assert_eq!(ran.status, 137);
    scratch.assert_heap_exact(&ran);
    assert_eq!(
        ["peak-bytes", "live-bytes"]
            .map(|metric| scratch.folded(&format!("--metric {metric}")).at_leaf("early")),
        [100_000, 0]
    );
}

#[test]
fn a_full_store_is_reported_once_and_recording_resumes() {
    in_parallel();
    let scratch = built("heap.c");
    let ran = scratch.record("--heap=1 --heap-blocks 101 -- ./heap full");
    assert!(ran.stderr.contains("101 sampled allocations were outstanding"), "{}", ran.stderr);
    assert_eq!(ran.stderr.matches("--heap-blocks").count(), 1);
    let (allocated, live) =
        (scratch.folded("--metric alloc-objects"), scratch.folded("--metric live-objects"));
    assert_eq!([allocated.at_leaf("early"), live.at_leaf("early"), live.at_leaf("late")], [100, 0, 50]);
    let quality = scratch.quality();
    assert_eq!(
        [&quality["counters"]["unrecorded_store_full"], &quality["counters"]["unrecorded_bytes"]],
        [900, 90_000]
    );
    assert!(quality["advice"].to_string().contains("--heap-blocks"));
}

#[test]
fn frees_that_a_stopped_collector_missed_are_no_leaks() {
    let scratch = built("heap.c");
    let ran = scratch.record("--heap=1 -- ./heap stalled");
    scratch.assert_heap_exact(&ran);
    let (counters, allocated) =
        (scratch.quality()["counters"].take(), scratch.folded("--metric alloc-objects"));
    assert!(number(&counters["late_frees"]) >= 4096 && ran.stderr.contains("inexact"), "{counters}");
    assert_eq!(allocated.total() + number(&counters["unrecorded_ring_full"]), 200_000 + 4096 + 2);
    assert_eq!(scratch.folded("--metric live-objects").total(), 2);
}

#[test]
fn our_memory_does_not_follow_the_number_of_allocations() {
    in_parallel();
    let ran = built("heap.c").record("--heap=1 -- ./heap paths");
    assert!(ran.truth("growth_kib") < 4096, "{}", ran.stdout);
}

#[test]
fn a_statically_linked_allocator_is_pointed_out() {
    in_parallel();
    let ran = built("own_malloc.c").record("--heap -- ./own_malloc");
    assert!(
        ran.stderr.contains("No allocation was seen") && ran.stderr.contains("tickscope::Allocator"),
        "{}",
        ran.stderr
    );
    let ran = built("heap.c").record("--heap=1000G -- ./heap full");
    assert!(ran.stderr.contains("too few bytes") && !ran.stderr.contains("was seen"), "{}", ran.stderr);
}

#[test]
fn leaked_bytes_agree_with_heaptrack() {
    in_parallel();
    let Some(_) = tool("heaptrack").and(tool("heaptrack_print")) else { return };
    let scratch = built("heap.c");
    scratch.shell_words("heaptrack -o theirs ./heap full");
    let file = ["theirs.zst", "theirs.gz"].into_iter().find(|name| scratch.path(name).exists()).unwrap();
    scratch.shell_words(&format!("heaptrack_print {file} --flamegraph-cost-type leaked -F theirs.folded"));
    let theirs = Folded::parse(&String::from_utf8(scratch.read("theirs.folded")).unwrap());
    scratch.record("--heap=1 -- ./heap full");
    for (site, leaked) in [("early", 0), ("late", 5000)] {
        let by_heaptrack =
            theirs.weight_where(|stack| stack.iter().any(|frame| frame.starts_with(&format!("{site} "))));
        assert_eq!(
            [by_heaptrack, scratch.folded("--metric live-bytes").at_leaf(site)],
            [leaked; 2],
            "{theirs}"
        );
    }
}

#[test]
fn redis_shows_its_keys_under_the_commands_that_stored_them() {
    in_parallel();
    let Some(server) = tool("redis-benchmark").and(unprivileged_tool("redis-server")) else { return };
    let scratch = scratch();
    let mut command = scratch.tickscope("record --heap=8K --");
    command
        .arg(server)
        .args(["--port", "0", "--save", "", "--unixsocket", "redis.sock"])
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    let mut recorder = command.unprivileged().spawn().unwrap();
    wait_until("redis listens", || scratch.path("redis.sock").exists());
    let value = "x".repeat(1000);
    let load = |words: &str| {
        scratch.shell_words(&format!("redis-benchmark -s redis.sock -q -P 16 -r 1000000000 {words}"))
    };
    load(&format!("-n 32000 lpush list {value}"));
    load(&format!("-n 64000 hset hash __rand_int__ {value}"));
    load("-n 64000 get __rand_int__");
    tickscope_testkit::signal(recorder.id(), libc::SIGTERM);
    assert!(recorder.wait().unwrap().success());
    let live = scratch.folded("--metric live-bytes");
    assert_near("the list", live.through(&["processCommand", "pushGenericCommand"]), 32_000 * 1010, 0.1);
    assert_near("the hash", live.through(&["processCommand", "hsetCommand"]), 64_000 * 1060, 0.1);
    assert!(live.through(&["getGenericCommand"]) < 100_000, "{live}");
}

/// Blocks of one size come straight from the kernel, as with an allocator that is linked in. The rest are `malloc`'s.
struct Mixed;

const MAPPED_BYTES: usize = 12_288;

// SAFETY: a block is freed in the way that it was made, and a page is aligned enough for these tests.
unsafe impl GlobalAlloc for Mixed {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let (protection, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: passed on to the caller.
        unsafe {
            if layout.size() == MAPPED_BYTES {
                libc::mmap(std::ptr::null_mut(), MAPPED_BYTES, protection, flags, -1, 0).cast()
            } else {
                System.alloc(layout)
            }
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: passed on to the caller.
        unsafe {
            if layout.size() == MAPPED_BYTES {
                _ = libc::munmap(block.cast(), MAPPED_BYTES)
            } else {
                System.dealloc(block, layout)
            }
        }
    }
}

#[global_allocator]
static ALLOCATOR: tickscope::Allocator<Mixed> = tickscope::Allocator::new(Mixed);

#[inline(never)]
fn rust_site(size: usize) {
    let mut blocks = [const { Vec::<u8>::new() }; 10];
    blocks.iter_mut().for_each(|block| block.reserve_exact(size));
    black_box(blocks).into_iter().take(3).for_each(std::mem::forget);
}

#[test]
fn the_rust_wrapper_counts_each_block_once_whether_or_not_malloc_is_behind_it() {
    in_parallel();
    if std::env::var_os("TICKSCOPE_AGENT").is_some() {
        let _label = tickscope::label("tenant", "acme");
        return [MAPPED_BYTES, 1000].into_iter().for_each(rust_site);
    }
    let (scratch, name) = (scratch(), "heap::the_rust_wrapper_counts");
    scratch.tickscope("record --heap=1 --").arg(std::env::current_exe().unwrap()).arg(name).succeeds();
    for (metric, blocks) in [("alloc-bytes", 10), ("live-bytes", 3)] {
        let folded = scratch.folded(&format!("--metric {metric} --label tenant=acme"));
        assert_eq!(folded.through(&["rust_site"]), blocks * (MAPPED_BYTES as u64 + 1000), "{folded}");
        assert_eq!(
            folded.weight_where(|stack| stack.iter().any(|frame| frame.contains("tickscope"))),
            0,
            "{folded}"
        );
    }
}
