//! Finding a script's map, in a file or in a `data:` URL, and checking it against the script.

use std::hash::BuildHasher;
use std::io::{self, ErrorKind};
use std::rc::Rc;

use data_url::DataUrl;
use rustc_hash::{FxBuildHasher, FxHashMap};
use tickscope_format::records::MapProblem;
use tickscope_recorder::catalog::ScriptFunction;
use tickscope_text::reason;
use url::Url;

use super::decode::Map;
use super::fit::Shape;
use super::program::Program;
use super::types::{Fault, Position};
use super::urls::{local_paths, of_script};

/// For a map, and for a script.
const MAX_FILE_BYTES: usize = 256 << 20;
/// For the parsed maps of all running processes.
const MAX_KEPT_BYTES: usize = 1 << 30;
/// Up to this much, the maps of processes that have ended are kept for the next ones.
const MAX_IDLE_BYTES: usize = 128 << 20;
/// A map's fit is judged for each run of this many mappings.
const BLOCK: usize = 64;
/// What `Module.wrap` puts around a module. Loaders that cache compiled code use it.
const WRAPPER: [&str; 2] = ["(function (exports, require, module, __filename, __dirname) { ", "\n});"];

pub(super) struct CheckedMap {
    pub map: Map,
    /// For each block of mappings. It is empty if the script's text was not there to check them.
    misfits: Vec<bool>,
    /// Where the script calls a function just after its closing brace, in order.
    pub immediate_calls: Vec<Position>,
    bytes: usize,
}

impl CheckedMap {
    /// Whether the mappings around this one fit the script. A map can be stale in only a small part.
    pub fn fits_at(&self, index: usize) -> bool {
        self.misfits.get(index / BLOCK) != Some(&true)
    }
}

pub(super) struct LoadedMap {
    pub checked: Rc<CheckedMap>,
    /// What its sources are relative to.
    pub base: Option<Url>,
    /// How many columns a loader has put before the script's first line.
    pub first_line_shift: u32,
}

/// Parsed maps, by a hash of the map and the script. The processes of one recording share them.
#[derive(Default)]
pub(super) struct MapCache(FxHashMap<u64, Rc<CheckedMap>>);

impl MapCache {
    fn parse(&mut self, json: &[u8], script: Option<&[u8]>) -> Result<Rc<CheckedMap>, Fault> {
        let key = FxBuildHasher.hash_one((json, script));
        let maps = &mut self.0;
        if let Some(known) = maps.get(&key) {
            return Ok(Rc::clone(known));
        }
        let checked = Rc::new(check(Map::parse(json)?, script)?);
        maps.insert(key, Rc::clone(&checked));
        let is_idle = |map: &Rc<CheckedMap>| Rc::strong_count(map) == 1;
        if maps.values().filter(|map| is_idle(map)).map(|map| map.bytes).sum::<usize>() > MAX_IDLE_BYTES {
            maps.retain(|_, map| !is_idle(map));
        }
        if maps.values().map(|map| map.bytes).sum::<usize>() > MAX_KEPT_BYTES {
            maps.remove(&key);
            let detail = format!("all maps together are past the limit of {} GiB", MAX_KEPT_BYTES >> 30);
            return Err(Fault::new(MapProblem::TooLarge, detail));
        }
        Ok(checked)
    }
}

pub(super) fn made_for_another_build() -> Fault {
    Fault::new(MapProblem::Stale, "the map was made for another build")
}

fn check(map: Map, script: Option<&[u8]>) -> Result<CheckedMap, Fault> {
    let (mut misfits, mut immediate_calls) = (Vec::new(), Vec::new());
    if let Some(script) = script {
        let shape = Shape::of(String::from_utf8_lossy(script).trim_start_matches('\u{feff}'));
        for block in map.mappings.chunks(BLOCK) {
            misfits.push(!shape.fits(block.iter().map(|mapping| mapping.generated)));
        }
        immediate_calls = shape.immediate_calls;
    }
    // A bundle may hold one package whose own map was bad. More than that is another build.
    if misfits.iter().filter(|&&is_misfit| is_misfit).count() * 4 > misfits.len() {
        return Err(made_for_another_build());
    }
    Ok(CheckedMap { bytes: map.bytes(), map, misfits, immediate_calls })
}

fn too_large() -> Fault {
    Fault::new(MapProblem::TooLarge, format!("past the limit of {} MiB", MAX_FILE_BYTES >> 20))
}

fn unreadable(path: &str, error: &io::Error) -> Fault {
    match error.kind() {
        ErrorKind::FileTooLarge => too_large(),
        ErrorKind::NotFound => Fault::new(MapProblem::Missing, format!("expected at {path}")),
        _ => Fault::new(MapProblem::Missing, format!("{path}: {}", reason(error))),
    }
}

/// If the file is the script that is running, says how many columns were put before it.
fn shift_of(file: &[u8], script: &ScriptFunction) -> Option<u32> {
    let text = String::from_utf8_lossy(file);
    let length = if text.is_ascii() { text.len() } else { text.encode_utf16().count() };
    // Loaders differ in whether they keep a byte order mark.
    for length in [length, length - usize::from(text.starts_with('\u{feff}'))] {
        if length == script.script_length as usize {
            return Some(0);
        }
        if length + WRAPPER[0].len() + WRAPPER[1].len() == script.script_length as usize {
            return Some(WRAPPER[0].len() as u32);
        }
    }
    None
}

pub(super) fn load(
    script: &ScriptFunction,
    program: &dyn Program,
    cache: &mut MapCache,
) -> Result<LoadedMap, Fault> {
    let file = program.read_file(&script.file, MAX_FILE_BYTES).ok();
    let shift = file.as_ref().and_then(|file| shift_of(file, script));
    let running = file.as_deref().filter(|_| shift.is_some());
    let mut base = of_script(&script.file, script.start_folder.as_deref());
    let json = if script.map_url.starts_with("data:") {
        read_inline(script, running, program)?
    } else {
        let path = find_file(script, base.as_ref(), program)?;
        if file.is_some() && running.is_none() {
            return Err(Fault::new(MapProblem::Stale, "the file is not the code that was running"));
        }
        base = Url::from_file_path(&path).ok();
        program.read_file(&path, MAX_FILE_BYTES).map_err(|error| unreadable(&path, &error))?
    };
    Ok(LoadedMap { checked: cache.parse(&json, running)?, base, first_line_shift: shift.unwrap_or(0) })
}

/// The map that the script names, or else the one beside it.
fn find_file(script: &ScriptFunction, base: Option<&Url>, program: &dyn Program) -> Result<String, Fault> {
    let beside = format!("{}.map", script.file);
    let mut paths =
        if script.map_url.is_empty() { vec![beside.clone()] } else { local_paths(base, &script.map_url) };
    let fault = match paths.first() {
        Some(named) => unreadable(named, &ErrorKind::NotFound.into()),
        // The URL is left out, because it can have a token in it.
        None => Fault::new(MapProblem::Remote, ""),
    };
    paths.push(beside);
    paths.into_iter().find(|path| program.has_file(path)).ok_or(fault)
}

/// A reader sends only the start of a long URL. The rest is in the script's file, unless a loader has made the script.
fn read_inline(
    script: &ScriptFunction,
    running: Option<&[u8]>,
    program: &dyn Program,
) -> Result<Vec<u8>, Fault> {
    if let Some(file) = running
        && let Some((_, rest)) = String::from_utf8_lossy(file).rsplit_once("sourceMappingURL=")
        && let Some(url) = rest.split_whitespace().next()
        && url.starts_with(&script.map_url)
    {
        return data_in(url);
    }
    let addresses = script.map_url_at.clone();
    if addresses.is_empty() {
        return data_in(&script.map_url);
    }
    if addresses.end - addresses.start > MAX_FILE_BYTES as u64 {
        return Err(too_large());
    }
    // A collection can move the string, and put anything in its place, before we read it or while we do.
    let unread = || Fault::new(MapProblem::Unread, "");
    let url = String::from_utf8(program.read_memory(addresses).ok_or_else(unread)?).map_err(|_| unread())?;
    if !url.starts_with(&script.map_url) || !url.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(unread());
    }
    data_in(&url)
}

fn data_in(url: &str) -> Result<Vec<u8>, Fault> {
    let decoded = DataUrl::process(url).ok().and_then(|url| url.decode_to_vec().ok());
    Ok(decoded.ok_or_else(|| Fault::new(MapProblem::Malformed, "its data: URL does not decode"))?.0)
}
