//! This file reads the text of source files: from the recording if it has them, and otherwise from this machine.
//!
//! Paths come from a recording, which anyone may have made. What goes into a page can travel, so there only source
//! files inside chosen folders are read.

use std::io::Read;
use std::path::{Path, PathBuf};

use tickscope_format::Contents;
use tickscope_format::records::Start;
use tickscope_os::origin_id;

const MAX_FILE_BYTES: u64 = 32 << 20;
/// No deeper tail of a path is looked for.
const MAX_PARTS: usize = 64;
const SUFFIXES: &str = "asm c c++ cc cjs clj cpp cr cs cts cu cxx d dart el erl ex exs f f90 fs go groovy h h++ hh hpp hs hxx inc inl ipp \
    java jl js jsx kt kts l lisp lua m mjs ml mm mts nim odin php phtml pl pm py pyw pyx r rake rb rkt rs ru s scala scm swift tcc tcl ts \
    tsx v wat wren y zig";

#[derive(Debug, Default, PartialEq)]
pub struct Source {
    pub lines: Vec<String>,
    /// When the file was last written, since 1970. It is zero for a text that is in the recording.
    written_ns: u64,
}

impl Source {
    fn new(bytes: &[u8], written_ns: u64) -> Self {
        let text = String::from_utf8_lossy(bytes);
        let lines = text.trim_start_matches('\u{feff}').lines().map(|line| line.replace('\t', "    "));
        Self { lines: lines.collect(), written_ns }
    }

    /// Whether its lines may have moved since a recording began.
    pub fn is_newer_than(&self, start: &Start) -> bool {
        self.written_ns > start.unix_time_ns
    }
}

/// The paths to try: under each folder, the whole path and then ever shorter tails of it.
fn places_under(folders: &[PathBuf], file: &str) -> Vec<PathBuf> {
    let parts: Vec<&str> = file.split(['/', '\\']).filter(|part| !part.is_empty()).collect();
    let starts = parts.len().saturating_sub(MAX_PARTS)..parts.len();
    let tails = Vec::from_iter(starts.map(|start| parts[start..].join("/")));
    folders.iter().flat_map(|folder| tails.iter().map(|tail| folder.join(tail))).collect()
}

/// Reads a file for the user's own terminal, from these folders, or wherever the recording says.
pub fn read_anywhere(contents: &Contents, folders: &[PathBuf], file: &str) -> Option<Source> {
    if let Some(text) = contents.source_text(file) {
        return Some(Source::new(text, 0));
    }
    places_under(folders, file).into_iter().chain([file.into()]).find_map(|path| read(&path))
}

/// The files that a page may show. The default is none at all.
#[derive(Clone, Debug, Default)]
pub struct AllowedSources {
    pub folders: Vec<PathBuf>,
    /// The suffixes of source files, beyond those of well-known languages.
    pub suffixes: Vec<String>,
    /// A folder in which paths count only as they are written.
    own_folder: Option<PathBuf>,
    /// Whether to show the texts that are in the recording itself.
    allows_recorded: bool,
}

impl AllowedSources {
    pub fn new(folders: Vec<PathBuf>, suffixes: Vec<String>) -> Self {
        Self { folders, suffixes, own_folder: None, allows_recorded: true }
    }

    /// Adds the current folder if this user made the recording here, unless it holds all of the user's files.
    pub fn and_own_folder(self, start: &Start) -> Self {
        let home = std::env::home_dir().and_then(|home| home.canonicalize().ok()).unwrap_or("/".into());
        let is_own = start.maker != 0 && start.maker == origin_id();
        Self {
            own_folder: std::env::current_dir().ok().filter(|folder| is_own && !home.starts_with(folder)),
            ..self
        }
    }

    /// Returns the file's lines, or why not.
    pub fn read(&self, contents: &Contents, file: &str) -> Result<Source, &'static str> {
        if self.allows_recorded
            && let Some(text) = contents.source_text(file)
        {
            return Ok(Source::new(text, 0));
        }
        if !self.is_source(Path::new(file)) {
            return Err("Its name is not that of a known kind of source file. --source-suffix adds one.");
        }
        let roots = Vec::from_iter(
            self.folders.iter().chain(&self.own_folder).filter_map(|folder| folder.canonicalize().ok()),
        );
        let is_allowed = |path: &PathBuf| {
            let is_not_hidden =
                |inside: &Path| inside.iter().all(|part| !part.as_encoded_bytes().starts_with(b"."));
            self.is_source(path) && roots.iter().any(|root| path.strip_prefix(root).is_ok_and(is_not_hidden))
        };
        let as_written = self.own_folder.iter().map(|folder| folder.join(file));
        let places = places_under(&self.folders, file).into_iter().chain(as_written);
        let found = places
            .filter_map(|path| path.canonicalize().ok())
            .filter(is_allowed)
            .find_map(|path| read(&path));
        found.ok_or("It is in no folder that may be shown. --source-dir names one.")
    }

    fn is_source(&self, path: &Path) -> bool {
        let Some(suffix) = path.extension() else { return false };
        let added = self.suffixes.iter().map(|suffix| suffix.trim_start_matches('.'));
        SUFFIXES.split_whitespace().chain(added).any(|known| suffix.eq_ignore_ascii_case(known))
    }
}

/// The path could name a device or one of the kernel's files, which have no size.
fn read(path: &Path) -> Option<Source> {
    let metadata = path.metadata().ok()?;
    if !metadata.is_file() || !(1..=MAX_FILE_BYTES).contains(&metadata.len()) {
        return None;
    }
    let mut bytes = Vec::new();
    std::fs::File::open(path).ok()?.take(metadata.len()).read_to_end(&mut bytes).ok()?;
    let written = metadata.modified().ok()?.duration_since(std::time::UNIX_EPOCH).unwrap_or_default();
    Some(Source::new(&bytes, written.as_nanos().try_into().unwrap_or(u64::MAX)))
}
