//! Names, lines and inlined calls from a PDB.
//!
//! Its reader borrows from itself and cannot change threads, so each lives on a thread of its own.

use std::fs::File;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, Sender, channel};

use object::Object;
use pdb_addr2line::{Context, ContextPdbData, TypeFormatterFlags, pdb};
use tickscope_text::file_name;

use super::super::{ModuleFile, Source, SourceLine, demangle};
use super::Pe;

/// Types nest as deep as templates do.
const STACK_BYTES: usize = 64 << 20;
/// The reader has no list of a function's lines, so it is asked at this many addresses at most.
const MAX_ASKED: usize = 16 << 10;

pub(super) struct Pdb {
    questions: Sender<Range<u64>>,
    /// Each address at which the lines change, with those lines.
    answers: Receiver<Vec<(u64, Vec<SourceLine>)>>,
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

impl Pdb {
    /// Looks in the debug folders, beside the module, and where the linker put it. Returns its functions too.
    pub fn find(
        file: &ModuleFile,
        pe: &Pe<'_>,
        debug_folders: &[PathBuf],
    ) -> Option<(Self, Vec<(u64, String)>)> {
        let wanted = pe.pdb_info().ok()??;
        let (written, guid) = (String::from_utf8_lossy(wanted.path()).into_owned(), wanted.guid());
        let beside = debug_folders
            .iter()
            .cloned()
            .chain(file.path.parent().map(PathBuf::from))
            .map(|folder| folder.join(file_name(&written)));
        // A path on another machine would have us wait for the network.
        let places =
            Vec::from_iter(beside.chain((!written.starts_with(r"\\")).then(|| written.clone().into())));
        let ((questions, asked), (answer, answers), (list, listed)) =
            (channel::<Range<u64>>(), channel(), channel());
        let (begin, begun) = channel();
        let serve = move || {
            begin.send(()).ok()?;
            let is_wanted = |found: &mut pdb::PDB<'_, File>| {
                found.pdb_information().is_ok_and(|own| own.guid.to_bytes_le() == guid)
            };
            let mut opened = places.iter().filter_map(|place| pdb::PDB::open(File::open(place).ok()?).ok());
            let data = ContextPdbData::try_from_pdb(
                opened.find_map(|mut found| is_wanted(&mut found).then_some(found))?,
            )
            .ok()?;
            // It would give C and Rust functions lists of arguments too.
            let context = data
                .make_context_with_formatter_flags(
                    TypeFormatterFlags::default() | TypeFormatterFlags::NO_ARGUMENTS,
                )
                .ok()?;
            list.send(
                context
                    .functions()
                    .filter_map(|function| Some((function.start_rva.into(), function.name?)))
                    .collect(),
            )
            .ok()?;
            for addresses in asked {
                let mut rows = Vec::from_iter(
                    addresses
                        .take(MAX_ASKED)
                        .filter_map(|address| Some((address, lines_at(&context, address)?))),
                );
                rows.dedup_by(|later, earlier| later.1 == earlier.1);
                answer.send(rows).ok()?;
            }
            Some(())
        };
        std::thread::Builder::new().name("tickscope-pdb".into()).stack_size(STACK_BYTES).spawn(serve).ok()?;
        // No thread begins while the caller holds the loader's lock.
        begun.recv_timeout(std::time::Duration::from_secs(2)).ok()?;
        Some((Self { questions, answers }, listed.recv().ok()?))
    }

    fn ask(&self, addresses: Range<u64>) -> Vec<(u64, Vec<SourceLine>)> {
        self.questions.send(addresses).ok().and_then(|()| self.answers.recv().ok()).unwrap_or_default()
    }
}

impl Source for Pdb {
    fn lines_at(&self, address: u64) -> Vec<SourceLine> {
        self.ask(address..address.saturating_add(1)).pop().map(|(_, lines)| lines).unwrap_or_default()
    }

    fn row_starts(&self, addresses: &Range<u64>) -> Vec<u64> {
        self.ask(addresses.clone()).into_iter().map(|(address, _)| address).collect()
    }
}
