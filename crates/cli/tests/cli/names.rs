//! Addresses get the right names, wherever those are kept.

use std::collections::BTreeSet;

use tickscope_testkit::{Run, Scratch, assert_near, in_parallel, needs_cc_flags, skip, tool};

use crate::{built, named, number, scratch};

const INLINED: [&str; 4] = ["main", "demo::Worker<long>::run(long)", "middle", "innermost"];

#[track_caller]
fn assert_inlined(scratch: &Scratch, options: &str) {
    scratch.record(&format!("{options} -- ./inlined"));
    let folded = scratch.folded("");
    folded.assert_share(folded.directly(&INLINED), 0.9);
    let lines = scratch.rows("--by line --min-percent 80");
    for (name, line) in INLINED.iter().zip([17, 12, 9, 7]) {
        assert_eq!(named(&lines, name)["line"], line);
        assert!(named(&lines, name)["file"].as_str().unwrap().ends_with("programs/inlined.cc"));
    }
}

#[test]
fn inlined_calls_and_lines_come_from_any_kind_of_dwarf() {
    in_parallel();
    let Some(_) = tool("c++") else { return };
    let scratch = scratch();
    for flags in ["-gdwarf-5", "-gdwarf-4 -no-pie", "-gz=zlib", "-Wl,--build-id=none"] {
        scratch.build("inlined.cc", flags);
        assert_inlined(&scratch, "");
    }
    if !scratch.shell_words("objcopy --help").stdout.contains("zstd") {
        return skip("objcopy cannot compress with zstd", "install binutils 2.40 or later").unwrap_or(());
    }
    scratch.shell_words("objcopy --compress-debug-sections=zstd inlined");
    assert_inlined(&scratch, "");
}

#[test]
fn any_linkers_layout_gives_the_same_names() {
    in_parallel();
    let scratch = scratch();
    for linker in ["lld", "mold"] {
        let Some(_) =
            tool(&format!("ld.{linker}")).and_then(|_| needs_cc_flags(&format!("-fuse-ld={linker}")))
        else {
            continue;
        };
        for layout in ["-pie", "-no-pie -Wl,-z,now"] {
            scratch.build("frames.c", &format!("-fuse-ld={linker} {layout}"));
            scratch.record("--rate 10000 -- ./frames awkward");
            let folded = scratch.folded("");
            folded.assert_share(folded.directly(&["main", "realigned", "leaf"]), 0.1);
            folded.assert_share(folded.through(&["_start", "main"]), 0.98);
        }
    }
}

#[test]
fn separate_debug_files_are_found_and_checked() {
    in_parallel();
    let Some(_) = tool("c++") else { return };
    let scratch = scratch();
    scratch.build("inlined.cc", "-Wl,--build-id=0xabcdef0123456789");
    scratch.shell_words("mkdir -p store/.build-id/ab .debug");
    scratch.shell_words("objcopy --only-keep-debug inlined store/.build-id/ab/cdef0123456789.debug");
    scratch.shell_words("strip inlined");
    assert_inlined(&scratch, "--debug-dir store");

    scratch.build("inlined.cc", "-Wl,--build-id=none");
    scratch.shell_words("objcopy --only-keep-debug inlined .debug/inlined.dbg");
    scratch.shell_words("objcopy --strip-all --add-gnu-debuglink=.debug/inlined.dbg inlined");
    assert_inlined(&scratch, "");

    scratch.build("inlined.cc", "-O1 -o .debug/inlined.dbg");
    scratch.record("-- ./inlined");
    assert_eq!(scratch.folded("").through(&["innermost"]), 0, "another build's debug file was believed");
}

#[test]
fn debug_information_shared_by_dwz_is_followed() {
    in_parallel();
    let Some(_) = tool("c++").and(tool("dwz")) else { return };
    let scratch = built("inlined.cc");
    scratch.shell_words("cp inlined twin");
    scratch.shell_words("dwz -m shared.debug inlined twin");
    assert_inlined(&scratch, "");
}

#[test]
fn split_dwarf_is_found_and_checked() {
    in_parallel();
    let Some(_) = tool("c++").and(tool("dwp")) else { return };
    let scratch = scratch();
    let build = |flags: &str| {
        scratch.build_by("c++", "inlined.cc", &format!("-gsplit-dwarf {flags} -c -o unit.o"));
        scratch.shell_words("c++ unit.o -o inlined");
    };
    build("-gdwarf-5 -fdebug-types-section");
    assert_inlined(&scratch, "");

    scratch.shell_words("mkdir store");
    scratch.shell_words("mv unit.dwo store");
    build("-gdwarf-4 -O1");
    scratch.shell_words("dwp -e inlined");
    scratch.shell_words("rm unit.dwo");
    assert_inlined(&scratch, "--debug-dir store");

    // What is left is of another build, and the lines are in the program itself.
    scratch.shell_words("rm inlined.dwp");
    scratch.record("--debug-dir store -- ./inlined");
    assert_eq!(scratch.folded("").through(&["innermost"]), 0, "another build's unit was believed");
    assert_eq!(named(&scratch.rows("--by line --min-percent 80"), "main")["line"], 17);

    build("-gdwarf-5 -fdebug-types-section");
    scratch.shell_words("mv unit.dwo store");
    assert_inlined(&scratch, "--debug-dir store");
}

#[test]
fn rusts_split_debug_information_gives_inlined_calls() {
    in_parallel();
    let rustc = std::env::var_os("RUSTC").unwrap_or("rustc".into());
    for kind in ["packed", "unpacked"] {
        let scratch = scratch();
        scratch.write(
            "demo.rs",
            "#[inline(always)] fn inner() { for n in 0..200_000_000_u64 { std::hint::black_box(n); } }
             fn main() { inner() }",
        );
        scratch
            .command(&rustc)
            .args(["-O", "-g", &format!("-Csplit-debuginfo={kind}"), "demo.rs"])
            .succeeds();
        scratch.record("-- ./demo");
        let folded = scratch.folded("");
        folded.assert_share(folded.directly(&["demo::main", "demo::inner"]), 0.8);
    }
}

fn plugins() -> Scratch {
    let scratch = built("plugins.c");
    for name in ["alpha", "bravo"] {
        scratch.build("plugin.c", &format!("-shared -fPIC -DNAME={name} -o lib{name}.so"));
    }
    scratch
}

#[test]
fn a_stripped_librarys_functions_are_told_apart() {
    let scratch = plugins();
    let symbols = scratch.shell_words("nm libalpha.so").stdout;
    let hidden = symbols.lines().filter(|line| line.ends_with("hidden"));
    let expected: BTreeSet<_> =
        hidden.map(|line| format!("libalpha.so+0x{}", line[..16].trim_start_matches('0'))).collect();
    scratch.shell_words("strip libalpha.so");
    scratch.record("-- ./plugins ./libalpha.so");
    let folded = scratch.folded("");
    assert_eq!(expected.len(), 2);
    for name in &expected {
        assert_near(name, folded.directly(&["work", name]), 100_000_000, 0.2);
    }
}

#[test]
fn libraries_that_share_an_address_keep_their_own_names() {
    let scratch = plugins();
    for old_loader in [false, true] {
        if old_loader {
            scratch.build("plugins.c", &tickscope_testkit::old_loader());
        }
        let ran = scratch.record("-- ./plugins ./libalpha.so ./libbravo.so ./libalpha.so");
        assert_eq!(ran.truth("address1"), ran.truth("address2"));
        let folded = scratch.folded("");
        assert_near(
            "alpha",
            folded.directly(&["main", "work", "alpha"]),
            ran.truth("1") + ran.truth("3"),
            0.1,
        );
        assert_near("bravo", folded.directly(&["main", "work", "bravo"]), ran.truth("2"), 0.1);

        let regions = scratch.rows("--by region");
        let (alphas, bravo) =
            (regions.iter().filter(|region| region["name"] == "alpha"), named(&regions, "bravo"));
        let (before, after): (Vec<_>, Vec<_>) =
            alphas.partition(|alpha| number(&alpha["until_ns"]) <= number(&bravo["from_ns"]));
        assert!(
            before.len() == 1
                && after.len() == 1
                && number(&after[0]["from_ns"]) >= number(&bravo["until_ns"])
        );
    }
}

#[test]
fn a_library_replaced_or_deleted_on_disk_keeps_its_names() {
    for flags in ["", "-Wl,--build-id=none"] {
        let scratch = built("plugins.c");
        scratch.shell_words("mkdir sub");
        scratch.build("plugin.c", &format!("{flags} -shared -fPIC -DNAME=alpha -o sub/lib.so"));
        scratch.build("plugin.c", &format!("{flags} -O1 -shared -fPIC -DNAME=bravo -o sub/new.so"));
        let ran = scratch.record("-- ./plugins cd sub ./lib.so mv new.so lib.so ./lib.so rm lib.so");
        let folded = scratch.folded("");
        assert_near("alpha", folded.through(&["alpha"]), ran.truth("3"), 0.1);
        assert_near("bravo", folded.through(&["bravo"]), ran.truth("7"), 0.1);
    }
}

#[test]
fn a_recording_needs_nothing_but_itself() {
    let scratch = built("split.c");
    scratch.record("-- ./split 1 0.2");
    let report = |scratch: &Scratch| scratch.tickscope("report --tree --by line").succeeds().stdout;
    let (before, elsewhere) = (report(&scratch), crate::scratch());
    elsewhere.write("tickscope.tks", scratch.read("tickscope.tks"));
    drop(scratch);
    assert!(before.contains("split.c:") && report(&elsewhere) == before);
}

#[test]
fn rust_names_are_demangled() {
    in_parallel();
    let rustc = std::env::var_os("RUSTC").unwrap_or("rustc".into());
    let scratch = scratch();
    scratch.write(
        "demo.rs",
        "struct Heap<T>(T);
         impl<T> Heap<T> { #[inline(never)] fn sweep(&self) { for n in 0..400_000_000_u64 { std::hint::black_box((n, &self.0)); } } }
         fn main() { Heap([0_u8; 2]).sweep() }",
    );
    for (flags, name) in
        [("", "demo::Heap<T>::sweep"), ("-Csymbol-mangling-version=v0", "<demo::Heap<[u8, 2]>>::sweep")]
    {
        scratch.command(&rustc).args(["-O", "demo.rs"]).args(flags.split_whitespace()).succeeds();
        scratch.record("-- ./demo");
        let folded = scratch.folded("");
        let either =
            folded.through(&["main", name]).max(folded.through(&["main", "<demo::Heap<[u8, 2]>>::sweep"]));
        folded.assert_share(either, 0.9);
    }
}
