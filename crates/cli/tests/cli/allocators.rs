//! Allocations that bypass `malloc` and `free`, or pass through them twice, are neither false leaks nor missed.

use std::hint::black_box;

use tickscope::{Class, Heap};
use tickscope_testkit::{Run, Scratch, in_parallel, library};

use crate::{built, scratch};

#[track_caller]
fn assert_own_names_exact(scratch: &Scratch, flags: &str, sites: usize) {
    for binding in ["-Wl,-z,lazy", "-Wl,-z,now -fno-plt -fno-pie -no-pie"] {
        scratch.build("own_names.c", &format!("{flags} {binding}"));
        let ran = scratch.record("-q --heap=1 -- ./own_names");
        assert_eq!(scratch.assert_heap_exact(&ran), sites, "{binding}");
        // A block that is counted a second time inside the allocator has another leaf.
        let folded = scratch.folded("--metric alloc-bytes");
        for (site, [allocated, _]) in ran.heap_truths() {
            assert_eq!(folded.through(&[site]), allocated, "{site} {binding} in\n{folded}");
        }
    }
}

#[test]
fn mimallocs_own_names_and_heaps_are_exact() {
    in_parallel();
    let Some(library) = library("libmimalloc.so.2", "libmimalloc2.0") else { return };
    assert_own_names_exact(&scratch(), &format!("-DMIMALLOC {library}"), 16);
}

#[test]
fn tcmallocs_own_names_are_exact() {
    in_parallel();
    let Some(library) = library("libtcmalloc_minimal.so.4", "libtcmalloc-minimal4") else { return };
    assert_own_names_exact(&scratch(), &format!("-DTCMALLOC {library}"), 10);
}

#[test]
fn jemallocs_own_names_are_exact() {
    in_parallel();
    let Some(library) = library("libjemalloc.so.2", "libjemalloc2") else { return };
    assert_own_names_exact(&scratch(), &format!("-DJEMALLOC {library}"), 6);
}

#[test]
fn a_prefixed_allocator_beside_glibcs_is_exact() {
    in_parallel();
    let scratch = scratch();
    scratch.build("own_names.c", "-DSTAND_IN -shared -fPIC -o prefixed.so");
    assert_own_names_exact(&scratch, "-DPREFIXED ./prefixed.so", 4);
}

#[test]
fn a_library_that_binds_deeply_has_its_allocations_and_frees_seen() {
    in_parallel();
    let scratch = built("deepbind.c");
    scratch.build("deepbind.c", "-DPLUGIN -shared -fPIC -o plugin.so");
    for binding in ["now", "lazy"] {
        let ran = scratch.record(&format!("-q --heap=1 -- ./deepbind {binding}"));
        assert_eq!(scratch.assert_heap_exact(&ran), 4, "{binding}");
    }
}

const CHUNK_BYTES: usize = 64 << 10;
const OBJECT_BYTES: usize = 1 << 10;

#[inline(never)]
fn new_chunk() -> u64 {
    // SAFETY: it takes no pointer.
    black_box(unsafe { libc::malloc(CHUNK_BYTES) }) as u64
}

/// Fills half of the chunk.
#[inline(never)]
fn new_objects(pool: &Heap, class: Class, chunk: u64) {
    for offset in (0..CHUNK_BYTES / 2).step_by(OBJECT_BYTES) {
        pool.allocated(chunk + offset as u64, OBJECT_BYTES, class, 0);
    }
}

/// `Heap::allocated` is all that the C library's `tickscope_heap_allocated` calls.
#[test]
fn a_pool_whose_chunks_come_from_malloc_counts_once() {
    in_parallel();
    if std::env::var_os("TICKSCOPE_AGENT").is_some() {
        let (pool, class) = (Heap::new(), Class::new("Slot"));
        // Two are set aside and used later, three are used at once, and one never is.
        let [early, _unused, also_early] = [(); 3].map(|()| new_chunk());
        (0..3).for_each(|_| new_objects(&pool, class, new_chunk()));
        [early, also_early].into_iter().for_each(|chunk| new_objects(&pool, class, chunk));
        pool.freed(early);
        return std::mem::forget(pool);
    }
    let (scratch, name) = (scratch(), "allocators::a_pool_whose_chunks");
    scratch.tickscope("record -q --heap=1 --").arg(std::env::current_exe().unwrap()).arg(name).succeeds();
    let objects = 5 * CHUNK_BYTES / 2;
    for (metric, objects) in [("alloc-bytes", objects), ("live-bytes", objects - OBJECT_BYTES)] {
        let [all, of_class] =
            ["", "--class Slot"].map(|class| scratch.folded(&format!("--metric {metric} {class}")));
        assert_eq!(
            [all.through(&["new_chunk"]), of_class.total()],
            [CHUNK_BYTES as u64, objects as u64],
            "{all}"
        );
    }
}
