//! A library that is gone from the disk is read from the memory of a process that has it loaded.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSymbol};
use tickscope_symbols::{Answer, FileLookup, Locator, ModuleFile, Request, SymbolReader};
use tickscope_testkit::{Run, Sandbox, Scratch, in_parallel, tool};
use tickscope_wire::event::Load;

use crate::scratch;

/// A process that has loaded `lib.so`, a stripped copy of `full.so`. It ends when it is dropped.
struct Host {
    child: Child,
    /// The address of the library's `exported` in the process.
    exported: u64,
}

impl Host {
    fn start(scratch: &Scratch, compiler: &str, flags: &str) -> Self {
        scratch.build_by(compiler, "upgraded.c", "-DHOST");
        scratch.build_by(compiler, "upgraded.c", &format!("-shared -fPIC -DSTEP=1 -o full.so {flags}"));
        scratch.shell_words("strip full.so -o lib.so");
        let mut command = scratch.command("./upgraded");
        let mut child = command.arg("./lib.so").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { child, exported: line.parse().unwrap() }
    }

    fn rebuilt(&self) -> ModuleFile {
        ModuleFile::from_process(self.child.id(), self.exported).unwrap()
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.child.wait().unwrap();
    }
}

fn address_of(scratch: &Scratch, name: &str) -> u64 {
    ElfFile64::<LittleEndian>::parse(&scratch.read("full.so")[..])
        .unwrap()
        .symbol_by_name(name)
        .unwrap()
        .address()
}

fn answers(scratch: &Scratch, file: &ModuleFile, function: &str) -> Vec<Answer> {
    let mut reader = SymbolReader::new(vec![scratch.path("store")]);
    let mut answers = Vec::new();
    let keep = Request::Keep { module: 0, address: address_of(scratch, function), is_leaf: true };
    for request in [Request::Open { module: 0, file: file.clone() }, keep] {
        reader.handle(request, &mut |answer| answers.push(answer));
    }
    answers
}

#[test]
fn a_library_from_memory_reads_as_its_file_does() {
    in_parallel();
    let mut versions = Vec::new();
    for (needed, compiler, flags) in [
        ("cc", "cc", ""),
        ("cc", "cc", "-Wl,-z,noseparate-code,--hash-style=sysv,-z,now"),
        ("ld.lld", "cc", "-fuse-ld=lld"),
        ("ld.mold", "cc", "-fuse-ld=mold"),
        ("musl-gcc", "musl-gcc", ""),
    ] {
        let Some(_) = tool(needed) else { continue };
        let scratch = scratch();
        let host = Host::start(&scratch, compiler, &format!("{flags} -Wl,--build-id=0xabcdef0123456789"));
        let on_disk = ModuleFile::open(&scratch.path("lib.so")).unwrap();
        scratch.shell_words("rm lib.so");
        let rebuilt = host.rebuilt();
        assert!(rebuilt.version() == host.rebuilt().version() && !versions.contains(&rebuilt.version()));
        versions.push(rebuilt.version());
        drop(host);

        for (function, word) in [("exported", "\"exported\""), ("hidden", "strtol@plt")] {
            let found = answers(&scratch, &rebuilt, function);
            assert_eq!(found, answers(&scratch, &on_disk, function), "{compiler} {flags}");
            assert!(format!("{found:?}").contains(word), "{flags}: {found:?}");
        }

        let lookup = FileLookup::new(&rebuilt).unwrap();
        let text = address_of(&scratch, "text");
        assert_eq!(lookup.find_text(b"a text that only"), Some(text), "{flags}");
        let pointer = lookup.bytes_at(lookup.symbol(c"pointer").unwrap().value, 8).unwrap();
        assert_eq!(*pointer, text.to_le_bytes(), "{flags}");
        assert!(lookup.symbol(c"per_thread").unwrap().is_thread_local && lookup.symbol(c"strtol").is_none());

        scratch.shell_words("mkdir -p store/.build-id/ab");
        scratch.shell_words("objcopy --only-keep-debug full.so store/.build-id/ab/cdef0123456789.debug");
        let found = format!("{:?}", answers(&scratch, &rebuilt, "hidden"));
        assert!(found.contains("\"hidden\"") && found.contains("upgraded.c"), "{flags}: {found}");
    }
}

#[test]
fn a_replaced_library_is_not_taken_for_its_successor() {
    in_parallel();
    let scratch = scratch();
    let host = Host::start(&scratch, "cc", "-Wl,--build-id=none");
    let before = answers(&scratch, &ModuleFile::open(&scratch.path("lib.so")).unwrap(), "hidden");
    // The two differ in one byte of code, and not in their headers.
    scratch.build("upgraded.c", "-shared -fPIC -DSTEP=2 -Wl,--build-id=none -o next.so");
    scratch.shell_words("mv next.so lib.so");
    let successor = scratch.read("lib.so");
    let successor = ElfFile64::<LittleEndian>::parse(&successor[..]).unwrap();
    let load = Load {
        time_ns: 0,
        start: host.exported,
        end: host.exported + 1,
        bias: host.exported - address_of(&scratch, "exported"),
        headers: tickscope_wire::fingerprint(object::bytes_of_slice(successor.elf_program_headers())),
        build_id: Vec::new(),
        path: format!("{} (deleted)", scratch.path("lib.so").display()).into(),
    };
    let file = without_map_files(|| Locator::default().locate(&load, host.child.id())).unwrap();
    assert_eq!(answers(&scratch, &file, "hidden"), before);
}

/// Runs `work` on a thread that may not open `/proc/PID/map_files`, even if the test is root's.
fn without_map_files<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    const VERSION_3: u32 = 0x2008_0522;
    const CAP_SYS_ADMIN: u32 = 21;
    const CAP_CHECKPOINT_RESTORE: u32 = 40;
    let restricted = || {
        // The effective set comes first in each half.
        let (mut header, mut sets) = ([VERSION_3, 0], [[0_u32; 3]; 2]);
        // SAFETY: the header and the sets have the layout of that version.
        assert_eq!(unsafe { libc::syscall(libc::SYS_capget, &mut header, &mut sets) }, 0);
        sets[0][0] &= !(1 << CAP_SYS_ADMIN);
        sets[1][0] &= !(1 << (CAP_CHECKPOINT_RESTORE - 32));
        // SAFETY: as above.
        assert_eq!(unsafe { libc::syscall(libc::SYS_capset, &mut header, &sets) }, 0);
        work()
    };
    std::thread::scope(|scope| scope.spawn(restricted).join().unwrap())
}

#[test]
fn a_user_gets_the_names_of_a_library_that_was_deleted_before_it_ran() {
    in_parallel();
    let scratch = scratch();
    scratch.build("plugin.c", "-shared -fPIC -DNAME=alpha -o lib.so");
    scratch.build_by("cc", "plugins.c", "-Wl,--no-as-needed ./lib.so");
    scratch.tickscope("record -- ./plugins rm lib.so ./lib.so").unprivileged().succeeds();
    let folded = scratch.folded("");
    folded.assert_share(folded.directly(&["main", "work", "alpha"]), 0.4);
}

#[test]
fn only_a_modules_code_can_be_rebuilt() {
    let on_the_heap = Box::new(0_u8);
    for address in [0, &raw const *on_the_heap as u64] {
        assert!(ModuleFile::from_process(std::process::id(), address).is_none());
    }
}
