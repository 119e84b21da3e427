//! Reads names, lines and inlined calls from a PDB.
//!
//! The library's reader borrows from itself and cannot change threads, so each lives on a thread of its own.

use std::fs::File;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, Sender, channel};

use object::CodeView;
use pdb_addr2line::{Context, ContextPdbData, TypeFormatterFlags, pdb};
use tickscope_text::file_name;

use crate::demangle;
use crate::file::ModuleFile;
use crate::lines::{DebugInfo, SourceLine};

/// Types nest as deep as templates do.
const STACK_BYTES: usize = 64 << 20;
/// The reader has no list of a function's lines, so it is asked at this many addresses at most.
const MAX_ASKED: usize = 16 << 10;

/// Each address at which the lines change, with those lines.
type Rows = Vec<(u64, Vec<SourceLine>)>;
/// The start and the name of each function.
type Functions = Vec<(u64, String)>;

/// The channels to a reader's thread.
pub(super) struct Pdb {
    requests: Sender<Range<u64>>,
    answers: Receiver<Rows>,
}

fn lines_at(context: &Context<'_, '_>, address: u64) -> Option<Vec<SourceLine>> {
    let frames = context.find_frames(address.try_into().ok()?).ok()??.frames.into_iter().rev();
    let line = |frame: pdb_addr2line::Frame<'_>| SourceLine {
        name: frame.function.as_deref().map(demangle::readable).unwrap_or_default(),
        file: frame.file.unwrap_or_default().into_owned(),
        line: frame.line.unwrap_or(0),
    };
    Some(frames.map(line).collect())
}

/// Opens the first of `places` that has the right GUID.
fn open(places: &[PathBuf], guid: [u8; 16]) -> Option<ContextPdbData<'static, 'static, File>> {
    for place in places {
        if let Ok(file) = File::open(place)
            && let Ok(mut found) = pdb::PDB::open(file)
            && found.pdb_information().is_ok_and(|own| own.guid.to_bytes_le() == guid)
        {
            return ContextPdbData::try_from_pdb(found).ok();
        }
    }
    None
}

/// Sends the PDB's functions, and then answers requests until the [`Pdb`] is dropped.
fn serve(
    data: &ContextPdbData<'_, '_, File>,
    functions: Sender<Functions>,
    requests: Receiver<Range<u64>>,
    answers: Sender<Rows>,
) -> Option<()> {
    // The formatter would give C and Rust functions lists of arguments too.
    let flags = TypeFormatterFlags::default() | TypeFormatterFlags::NO_ARGUMENTS;
    let context = data.make_context_with_formatter_flags(flags).ok()?;
    let named = context.functions().filter_map(|function| Some((function.start_rva.into(), function.name?)));
    functions.send(named.collect()).ok()?;
    for addresses in requests {
        let row = |address| Some((address, lines_at(&context, address)?));
        let mut rows: Rows = addresses.take(MAX_ASKED).filter_map(row).collect();
        rows.dedup_by(|later, earlier| later.1 == earlier.1);
        answers.send(rows).ok()?;
    }
    Some(())
}

impl Pdb {
    /// Looks for a module's PDB in the debug folders, beside the module, and where the linker put it.
    pub fn find(
        file: &ModuleFile,
        wanted: &CodeView<'_>,
        debug_folders: &[PathBuf],
    ) -> Option<(Self, Functions)> {
        let linkers_path = String::from_utf8_lossy(wanted.path());
        let folders = debug_folders.iter().map(PathBuf::as_path).chain(file.path.parent());
        let mut places: Vec<PathBuf> = folders.map(|folder| folder.join(file_name(&linkers_path))).collect();
        // A path on another machine would have us wait for the network.
        if !linkers_path.starts_with(r"\\") {
            places.push(linkers_path.into_owned().into());
        }
        let guid = wanted.guid();
        let (start_sender, started) = channel();
        let (function_sender, functions) = channel();
        let (requests, request_receiver) = channel();
        let (answer_sender, answers) = channel();
        let run = move || {
            start_sender.send(()).ok()?;
            serve(&open(&places, guid)?, function_sender, request_receiver, answer_sender)
        };
        std::thread::Builder::new().name("tickscope-pdb".into()).stack_size(STACK_BYTES).spawn(run).ok()?;
        // No thread begins while the caller holds the loader's lock.
        started.recv_timeout(std::time::Duration::from_secs(2)).ok()?;
        Some((Self { requests, answers }, functions.recv().ok()?))
    }

    fn ask(&self, addresses: Range<u64>) -> Rows {
        self.requests.send(addresses).ok().and_then(|()| self.answers.recv().ok()).unwrap_or_default()
    }
}

impl DebugInfo for Pdb {
    fn lines_at(&self, address: u64, _: &ModuleFile) -> Vec<SourceLine> {
        self.ask(address..address.saturating_add(1)).pop().map(|(_, lines)| lines).unwrap_or_default()
    }

    fn row_starts(&self, addresses: &Range<u64>, _: &ModuleFile) -> Vec<u64> {
        self.ask(addresses.clone()).into_iter().map(|(address, _)| address).collect()
    }
}
