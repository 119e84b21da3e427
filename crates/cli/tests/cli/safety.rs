//! The properties that docs/safety.md promises of the code that runs in the program.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use tickscope_testkit::{Run, Scratch, in_parallel};

use crate::{built, scratch};

/// Safe in a signal handler and inside `malloc`.
const ANYWHERE: &str = "__errno_location abort bcmp environ getauxval getuid memcpy memmove memset \
    pthread_self sigaddset strlen";
/// Only as the process or a thread starts, or in an interposer of a call that is no safer.
const ELSEWHERE: &str = "__cxa_finalize __libc_stack_end __register_atfork close dl_iterate_phdr dlerror dlsym \
    fcntl fdopen getenv geteuid memfd_create mmap mprotect munmap open pread pthread_attr_getstack \
    pthread_key_create pthread_setspecific setenv unlink unsetenv";
/// Only for a runtime's options and logs.
const FOR_RUNTIMES: &str = "calloc free malloc realloc";
/// They tell what kind of process this is.
const MARKS: &str = "__asan_init __hwasan_init __lsan_init __msan_init __tsan_init gnu_get_libc_version";

#[test]
fn the_agent_imports_only_what_is_allowed() {
    in_parallel();
    let scratch = scratch();
    scratch.record("-- true");
    scratch.record("--heap -- true");
    let allowed = BTreeSet::from_iter(
        [ANYWHERE, ELSEWHERE, FOR_RUNTIMES, MARKS].into_iter().flat_map(str::split_whitespace),
    );
    let agents = Vec::from_iter(
        scratch.path("cache/tickscope").read_dir().unwrap().map(|entry| entry.unwrap().path()),
    );
    assert_eq!(agents.len(), 2);
    for agent in agents {
        let listed =
            scratch.command("nm").args(["-D", "--undefined-only", "-j"]).arg(&agent).succeeds().stdout;
        // A name with a version is not among those allowed: a loader that lacks the version would refuse the program.
        let imported = BTreeSet::from_iter(listed.lines());
        let kinds = scratch.command("nm").args(["-D", "--undefined-only"]).arg(&agent).succeeds().stdout;
        assert!(!kinds.contains(" U "), "every import has to be weak:\n{kinds}");
        let others = Vec::from_iter(imported.difference(&allowed).filter(|name| !name.starts_with("_ITM_")));
        assert!(others.is_empty() && imported.contains("dlsym"), "{others:?}");
    }
}

/// For each function of a library, the functions and imports that its code names, directly or through the GOT.
fn references(scratch: &Scratch, library: &Path) -> BTreeMap<u64, (String, Vec<Result<u64, String>>)> {
    let dump = |flags: &[&str]| scratch.command("objdump").args(flags).arg(library).succeeds().stdout;
    let number = |digits: &str| u64::from_str_radix(digits.trim_start_matches("0x"), 16).ok();
    let (mut slots, mut functions) = (BTreeMap::new(), BTreeMap::new());
    for line in dump(&["-R"]).lines() {
        let [slot, _, value] = line.split_whitespace().collect::<Vec<_>>()[..] else { continue };
        let import = || value.split('@').next().unwrap().to_owned();
        slots.extend(
            number(slot).map(|slot| (slot, value.strip_prefix("*ABS*+").and_then(number).ok_or_else(import))),
        );
    }
    for line in dump(&["-dC", "--no-show-raw-insn"]).lines() {
        let Some((before, name)) = line.split_once(" <") else { continue };
        let Some(address) = before.split_whitespace().next_back().and_then(number) else { continue };
        match name.strip_suffix(">:") {
            Some(name) => _ = functions.insert(address, (name.to_owned(), Vec::new())),
            None => functions
                .last_entry()
                .unwrap()
                .get_mut()
                .1
                .push(slots.get(&address).cloned().unwrap_or(Ok(address))),
        }
    }
    functions
}

#[test]
fn the_signal_and_allocation_paths_reach_only_the_imports_that_are_safe_there() {
    in_parallel();
    let scratch = scratch();
    scratch.record("--heap -- true");
    let functions = references(
        &scratch,
        &scratch.path("cache/tickscope").read_dir().unwrap().next().unwrap().unwrap().path(),
    );
    // All but the first are reached through pointers: the table that the library shares, the hooks, and the readers' traits.
    let parts = [
        "::on_signal",
        "::heap::store::",
        "::is_frameless",
        "::frame_layout",
        "::generated::rule",
        "::generated::entry",
        "::interpreters::sample::",
        "::OwnThread",
        "::Output",
        "tickscope_guests::",
        "tickscope_interpreters::",
        "tickscope_reader::",
        "tickscope_vms::",
        "tickscope_pclntab::",
    ];
    let is_root = |name: &str| {
        parts.iter().any(|part| name.contains(part))
            || ["malloc", "free", "realloc", "calloc"].contains(&name)
    };
    let mut waiting =
        Vec::from_iter(functions.iter().filter(|(_, (name, _))| is_root(name)).map(|(&start, _)| start));

    let (mut reached, mut faults) = (BTreeSet::new(), BTreeSet::new());
    while let Some(start) = waiting.pop() {
        let (name, targets) = &functions[&start];
        // These run only before the agent's constructor has ended.
        if !reached.insert(start) || ["::look_for_agent", "::first"].iter().any(|early| name.ends_with(early))
        {
            continue;
        }
        for target in targets {
            match target {
                Ok(start) => waiting.extend(functions.contains_key(start).then_some(start)),
                // That one is the offset of the thread's block.
                Err(import)
                    if import == "*ABS*" || ANYWHERE.split_whitespace().any(|safe| safe == import) => {}
                Err(import) => _ = faults.insert(format!("{name} uses {import}")),
            }
        }
    }
    let has_reached = |part: &str| reached.iter().any(|start| functions[start].0.contains(part));
    assert!(
        has_reached("evaluate_internal")
            && has_reached("Blocks::place")
            && has_reached("BlockCache")
            && faults.is_empty(),
        "{faults:#?}"
    );
}

#[test]
fn little_of_a_threads_stacks_is_used() {
    in_parallel();
    let scratch = crate::scratch();
    scratch.build("stack_use.c", "-Wl,-z,now");
    let ran = scratch.record("--rate 10000 --heap=1 -- ./stack_use");
    println!("{}", ran.stdout);
    assert!((1..=2048).contains(&ran.truth("handler")) && ran.truth("hook") <= 6144, "{ran:?}");
    assert_eq!(scratch.folded("--metric alloc-bytes").at_leaf("allocate"), 100_000);
}

#[test]
fn the_published_system_calls_are_those_that_the_probe_makes() {
    in_parallel();
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let published = std::fs::read_to_string(root.join("docs/safety.md")).unwrap();
    let listed =
        tickscope_probe::sys::CALLS.iter().chain([&tickscope_probe::sys::GATHER_CALL]).map(|&(name, _)| name);
    let listed = BTreeSet::from_iter(
        listed.inspect(|name| assert!(published.contains(&format!("`{}`", &name[4..])), "{name}")),
    );
    let mut grep = scratch().command("grep");
    grep.current_dir(root).args([
        "-rohE",
        "libc::SYS_[a-z_0-9]+",
        "crates/probe/src",
        "crates/agent/src/handover.rs",
    ]);
    let used = grep.succeeds().stdout;
    assert!(
        used.lines().count() > 20 && used.lines().all(|name| listed.contains(&name["libc::".len()..])),
        "{used}"
    );
}

#[test]
fn a_program_that_scribbles_on_the_rings_is_unharmed_and_its_recording_opens() {
    let scratch = built("scribble.c");
    for seed in 0..3 {
        assert!(
            scratch
                .record(&format!("--rate 10000 --heap=4K -- ./scribble {seed}"))
                .stdout
                .ends_with("unharmed\n")
        );
        assert!(scratch.folded("").through(&["main", "before"]) > 50_000_000);
        assert_eq!(scratch.quality()["complete"], true);
        scratch.tickscope("export -f html -o page.html").succeeds();
    }
}
