//! The command `save`, which notes all that detection and one sample ask for, and writes it as a snapshot.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::error::Error;
use std::ffi::CStr;
use std::ops::Range;

use tickscope_guests::{Architecture, Binary, Interpreter, Symbol, Thread};
use tickscope_unwind::{FramePlace, ProcessMemory, SHAPE_BYTES};

use super::hide::{find_local_path, hide, hide_in_text};
use super::modules::{ElfBinary, Modules};
use super::options::Options;
use super::session::Session;
use crate::support::sampler::{DEPTH_LIMIT, Sampler, describe_interpreter};
use crate::support::snapshot::{Runs, SavedBinary, SavedFrame, SavedThread, Snapshot};

pub fn save(session: &mut Session<'_>, options: &Options) -> Result<(), Box<dyn Error>> {
    let mut snapshot = if options.saves_refusal {
        while session.modules.interpreters().iter().all(|interpreter| interpreter.layout.is_ok()) {
            session.next_stop().ok_or("the program ended, and no interpreter was refused")?;
        }
        save_detection(&session.modules)
    } else {
        session.seek()?;
        save_sample(session, options)?
    };

    let words: Vec<_> =
        options.program.iter().map(|word| word.rsplit('/').next().unwrap_or_default()).collect();
    let mut command = words.join(" ").replace('\n', " ");
    let mut hidden = options.hidden.clone();
    hidden.push(std::env::current_dir()?.to_string_lossy().into());
    // Hiding a folder first would keep a longer path in it from being found.
    hidden.sort_by_key(|prefix| std::cmp::Reverse(prefix.len()));
    for prefix in &hidden {
        hide(&mut snapshot, prefix);
        hide_in_text(&mut command, prefix);
    }
    let text = format!("# Saved by examples/inspect from: {command}\n{snapshot}");
    if let Some(path) = find_local_path(&snapshot, &text) {
        return Err(format!("the snapshot would hold the path {path}; give its folder to --hide").into());
    }
    Snapshot::parse(&text)?.check().map_err(|error| format!("the snapshot does not replay: {error}"))?;
    if let Some(folder) = std::path::Path::new(&options.output).parent() {
        std::fs::create_dir_all(folder)?;
    }
    std::fs::write(&options.output, &text)
        .map_err(|error| format!("cannot write {}: {error}", options.output))?;
    println!("{}\nsaved {} bytes in {}", snapshot.expected.join("\n"), text.len(), options.output);
    Ok(())
}

fn copy_runs(mut reads: Vec<Range<u64>>, memory: &impl ProcessMemory) -> Runs {
    reads.sort_by_key(|read| read.start);
    let mut runs = Runs::default();
    for read in reads {
        let mut bytes = vec![0; (read.end - read.start) as usize];
        let length = memory.read(read.start, &mut bytes);
        runs.append(read.start, &bytes[..length]);
    }
    runs
}

/// Detects again in each binary that has an interpreter.
fn save_detection(modules: &Modules) -> Snapshot {
    let mut snapshot = Snapshot::default();
    for loaded in modules.loaded.iter().filter(|loaded| !loaded.interpreters.is_empty()) {
        let binary = WatchedBinary {
            binary: modules.binary(loaded),
            saved: RefCell::default(),
            reads: RefCell::default(),
        };
        Interpreter::detect(&binary, modules.sees_all_symbols, |found| {
            snapshot.expected.push(describe_interpreter(&found));
        });
        snapshot.binaries.push(SavedBinary {
            code: binary.code(),
            looks_for_stripped: modules.sees_all_symbols,
            memory: copy_runs(binary.reads.take(), &loaded.elf),
            ..binary.saved.take()
        });
    }
    snapshot
}

fn save_sample(session: &Session<'_>, options: &Options) -> Result<Snapshot, String> {
    let thread = session.thread();
    let mut tables = BTreeMap::new();
    if options.saves_tables {
        let mut learner = Sampler::new(DEPTH_LIMIT);
        session.sample(&mut learner, &thread);
        let words = learner.workspace.tables_mut().as_flattened().iter().copied();
        tables.extend(words.enumerate().filter(|&(_, word)| word != 0));
    }
    let mut sampler = Sampler::new(DEPTH_LIMIT);
    sampler.set_tables(&tables);
    let (cold, native) = session.sample(&mut sampler, &thread);
    if !session.is_wanted(&cold) {
        return Err("a cold workspace gave another stack than a warm one".into());
    }
    // With its notes to go by, a reader may ask for what it did not ask for at first.
    let (warm, _) = session.sample(&mut sampler, &thread);

    let symbol_of = |address| session.modules.name_at(address).0;
    let mut snapshot = save_detection(&session.modules);
    snapshot.expected.extend(cold.describe(symbol_of));
    let mut frames = Vec::new();
    for (FramePlace { pc, sp, fp, is_interrupted, is_in_module, .. }, step) in native.frames {
        let frame = SavedFrame { pc, sp, fp, is_interrupted, is_in_module, symbol: String::new(), step };
        frames.push(SavedFrame { symbol: symbol_of(frame.shown_address()), ..frame });
    }
    snapshot.thread = Some(SavedThread {
        thread_pointer: thread.thread_pointer(),
        registers: cold.asked.registers.into_iter().chain(warm.asked.registers).collect(),
        specifics: cold.asked.specifics.into_iter().chain(warm.asked.specifics).collect(),
        tables,
        frames,
        end: native.end,
        memory: copy_runs([cold.asked.reads, warm.asked.reads].concat(), &thread),
    });
    Ok(snapshot)
}

/// A binary that notes what detection finds in it.
struct WatchedBinary<'a> {
    binary: ElfBinary<'a>,
    saved: RefCell<SavedBinary>,
    reads: RefCell<Vec<Range<u64>>>,
}

impl ProcessMemory for WatchedBinary<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let length = self.binary.read(address, buffer);
        self.reads.borrow_mut().push(address..address + length as u64);
        length
    }

    fn find_last(&self, within: Range<u64>, has_shape: fn(&[u8; SHAPE_BYTES]) -> bool) -> Option<u64> {
        let address = self.binary.find_last(within, has_shape)?;
        self.read(address, &mut [0; SHAPE_BYTES]);
        Some(address)
    }
}

impl Binary for WatchedBinary<'_> {
    fn architecture(&self) -> Architecture {
        self.binary.architecture()
    }

    fn code(&self) -> Range<u64> {
        self.binary.code()
    }

    fn variables(&self) -> Range<u64> {
        self.binary.variables()
    }

    fn symbol(&self, name: &CStr) -> Option<Symbol> {
        let symbol = self.binary.symbol(name)?;
        self.saved.borrow_mut().symbols.insert(name.to_string_lossy().into(), symbol);
        Some(symbol)
    }

    /// Only the bytes that were found are saved, and not all that the search went through.
    fn find_code(&self, bytes: &[u8], within: Range<u64>) -> Option<u64> {
        let address = self.binary.find_code(bytes, within)?;
        self.read(address, &mut bytes.to_vec());
        Some(address)
    }

    fn find_text(&self, text: &[u8]) -> Option<u64> {
        let address = self.binary.find_text(text)?;
        self.saved.borrow_mut().texts.insert(text.into(), address);
        Some(address)
    }
}
