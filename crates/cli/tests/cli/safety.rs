//! The properties that docs/safety.md promises of the code that runs in the program.

use std::collections::BTreeSet;

use tickscope_testkit::{Run, tool};

use crate::{built, scratch};

/// Safe in a signal handler and inside `malloc`.
const ANYWHERE: &str = "__errno_location abort bcmp clock_gettime environ getauxval getuid memcpy memmove memset \
    pthread_self sigaddset strlen";
/// Only as the process or a thread starts, or in an interposer of a call that is no safer.
const ELSEWHERE: &str = "__cxa_finalize __libc_stack_end __register_atfork close dl_iterate_phdr dladdr dlerror dlsym \
    faccessat fcntl fdopen getenv geteuid lstat memfd_create mmap mprotect munmap open pread pthread_attr_getstack \
    pthread_key_create pthread_setspecific setenv stat unlink unsetenv";
/// Only for a runtime's options and logs.
const FOR_RUNTIMES: &str = "calloc free malloc realloc";

#[test]
fn the_agent_imports_only_what_is_allowed() {
    let (Some(nm), scratch) = (tool("nm"), scratch()) else { return };
    scratch.record("-- true");
    scratch.record("--heap -- true");
    let allowed =
        BTreeSet::from_iter([ANYWHERE, ELSEWHERE, FOR_RUNTIMES].into_iter().flat_map(str::split_whitespace));
    let agents = Vec::from_iter(
        scratch.path("cache/tickscope").read_dir().unwrap().map(|entry| entry.unwrap().path()),
    );
    assert_eq!(agents.len(), 2);
    for agent in agents {
        let listed = scratch.command(&nm).args(["-D", "--undefined-only", "-j"]).arg(agent).succeeds().stdout;
        let imported = BTreeSet::from_iter(listed.lines().map(|line| line.split('@').next().unwrap()));
        let others = Vec::from_iter(imported.difference(&allowed).filter(|name| !name.starts_with("_ITM_")));
        assert!(others.is_empty() && imported.contains("dlsym"), "{others:?}");
    }
}

#[test]
fn little_of_a_threads_stacks_is_used() {
    let scratch = crate::scratch();
    scratch.build("stack_use.c", "-Wl,-z,now");
    let ran = scratch.record("--rate 10000 --heap=1 -- ./stack_use");
    println!("{}", ran.stdout);
    assert!((1..=2048).contains(&ran.truth("handler")) && ran.truth("hook") <= 6144, "{ran:?}");
    assert_eq!(scratch.folded("--metric alloc-bytes").at_leaf("allocate"), 100_000);
}

#[test]
fn the_published_system_calls_are_those_that_the_probe_makes() {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let published = std::fs::read_to_string(root.join("docs/safety.md")).unwrap();
    let listed = tickscope_probe::sys::CALLS.iter().map(|&(name, _)| name);
    let listed = BTreeSet::from_iter(
        listed.inspect(|name| assert!(published.contains(&format!("`{}`", &name[4..])), "{name}")),
    );
    let mut grep = scratch().command("grep");
    grep.current_dir(root).args(["-rohE", "--exclude-dir=host", "libc::SYS_[a-z_0-9]+", "crates/probe/src"]);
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
