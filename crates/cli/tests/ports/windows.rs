//! Windows x86-64, under Wine. A sample takes Wine some milliseconds, and its CPU clocks move by ten.

use tickscope_testkit::{Run, assert_near, program};

use crate::port::{Port, rustc};

const SHARED: &str = "-static lib/libtickscope.dll.a";
const STATIC: &str = "-static lib/libtickscope.a -lntdll -lws2_32 -luserenv -lbcrypt";

fn built(source: &str, flags: &str) -> Port {
    let port = Port::new("x86_64-pc-windows-gnu", "x86_64-w64-mingw32-", "wine".into(), ".exe");
    port.build(source, flags);
    port
}

fn with_plugins() -> Port {
    let port = built("suspended.c", SHARED);
    port.build("plugin.c", "-static -shared -DNAME=alpha -o alpha.dll");
    port
}

#[test]
fn the_stack_is_exact_at_every_instruction() {
    for flags in ["", "-O0", "-fno-omit-frame-pointer"] {
        Port::assert_exact_at_every_instruction(
            &built("stepping.c", &format!("{SHARED} {flags}")).run("stepping"),
        );
    }
}

#[test]
fn the_split_is_true_and_reads_alike_on_both_systems() {
    let port = built("split.c", &format!("{} {SHARED}", program("starter.c").display())).alone();
    port.assert_split_true(&port.command("split 1 8").env("RATE", "1000").succeeds(), 0.1);
    port.scratch.share();
    port.assert_annotated_as_objdump_has_it("-Mintel");
    port.assert_read_alike("burn");
    port.assert_reads_the_hosts_recordings();
    let refused = port.command("lib/tickscope record -- split.exe").run();
    assert!(refused.status != 0 && refused.stderr.contains("Linux"), "{refused:?}");
}

#[test]
fn a_runtime_is_all_there_with_either_library() {
    for flags in [SHARED, STATIC] {
        let port = built("embedding.c", flags).alone();
        port.assert_runtime_is_all_there("own.tks", &port.run("embedding own-session"), 0.3);
    }
}

#[test]
fn managed_heaps_are_true() {
    with_plugins().assert_managed_heaps_true(SHARED);
}

#[test]
fn wall_time_is_true_and_no_sleep_is_cut_short() {
    let port = with_plugins().alone();
    let (ran, wall) = (port.run("suspended wall"), port.scratch.folded(""));
    for name in ["sleeping", "working"] {
        assert_near(name, wall.through(&["main", name]), 1000 * ran.truth(name), 0.1);
    }
    let cpu = port.scratch.folded("--metric cpu");
    assert_near("CPU time", cpu.through(&["working"]), 1_000_000_000, 0.15);
    assert!(ran.truth("sleeping") >= 1_499_000 && cpu.through(&["sleeping"]) < 50_000_000, "{cpu}");
}

#[test]
fn a_thread_that_holds_the_heaps_and_the_loaders_locks_is_sampled_while_no_exit_can_begin() {
    with_plugins().run("suspended locks");
}

#[test]
fn threads_that_allocate_load_libraries_and_start_threads_are_unharmed() {
    let port = with_plugins();
    port.run("suspended storm");
    let folded = port.scratch.folded("");
    folded.assert_share(folded.through(&["churning"]), 0.3);
}

#[test]
fn a_program_can_end_in_any_way_while_it_is_sampled() {
    let port = with_plugins();
    for (how, status) in [("exit", 7), ("exit-process", 7), ("exit-thread", 3)].repeat(3) {
        assert_eq!(port.command(&format!("suspended ending {how}")).run().status, status, "{how}");
    }
}

#[test]
fn libraries_that_come_and_go_are_named_from_dwarf_exports_and_a_pdb() {
    let port = with_plugins();
    port.build("plugin.c", "-static -shared -s -DNAME=bravo -o bravo.dll");
    rustc(
        &port.scratch,
        "x86_64-pc-windows-msvc",
        "--crate-type lib --emit obj=with_pdb.obj -O -g -Cpanic=abort -Cforce-unwind-tables",
    )
    .arg(program("with_pdb.rs"))
    .succeeds();
    port.scratch.shell_words("lld-link /dll /noentry /debug /export:work with_pdb.obj");
    port.run("suspended libraries alpha.dll bravo.dll with_pdb.dll");
    let folded = port.scratch.folded("");
    for path in [&["work", "alpha", "burn"][..], &["work", "bravo"], &["work", "with_pdb::hidden", "inlined"]]
    {
        folded.assert_share(folded.through(&[&["main"], path].concat()), 0.05);
    }
    let modules = port.scratch.rows("--by module --focus ^also_hidden$");
    assert!(
        modules.iter().all(|row| row["name"] != "bravo.dll"),
        "what is not exported took a neighbour's name"
    );
    assert!(
        port.scratch
            .rows("--by line")
            .iter()
            .any(|row| row["line"] == 7 && row["file"].as_str().unwrap().ends_with("with_pdb.rs"))
    );
}

#[test]
fn a_librarys_constructor_and_destructor_can_start_and_stop_a_session() {
    let port = with_plugins().alone();
    port.build("starter.c", &format!("{SHARED} -shared -o starter.dll"));
    port.command("suspended plugin unloaded").env("RATE", "1000").succeeds();
    assert_near("working", port.scratch.folded("").through(&["main", "working"]), 1_000_000_000, 0.15);
    // At exit the collector has been killed, perhaps with a lock held.
    for _ in 0..3 {
        let ran = port.command("suspended ending plugin").env("RATE", "1000").run();
        assert!(ran.status == 0 || ran.stderr.contains("stop the session before it exits"), "{ran:?}");
    }
}
