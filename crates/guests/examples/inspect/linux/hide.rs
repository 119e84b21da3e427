//! Keeping the paths of the machine out of a snapshot. A replacement has its path's length, so no address or size changes.

use crate::support::snapshot::{Runs, Snapshot};

/// A path under one of these folders belongs to one machine.
const LOCAL_FOLDERS: [&str; 5] = ["/home/", "/opt/", "/root/", "/tmp/", "/work/"];
/// A run of memory may end inside a path. A shorter piece than this could be anything.
const MIN_PIECE_BYTES: usize = 5;

fn mask(bytes: &mut [u8]) {
    for byte in bytes.iter_mut().filter(|byte| **byte != b'/') {
        *byte = b'x';
    }
}

fn hide_whole(bytes: &mut [u8], prefix: &[u8]) {
    for start in 0..bytes.len() {
        if bytes[start..].starts_with(prefix) {
            mask(&mut bytes[start..][..prefix.len()]);
        }
    }
}

pub fn hide_in_text(text: &mut String, prefix: &str) {
    let mut bytes = std::mem::take(text).into_bytes();
    hide_whole(&mut bytes, prefix.as_bytes());
    *text = String::from_utf8_lossy(&bytes).into();
}

fn hide_in_runs(runs: &mut Runs, prefix: &[u8]) {
    for run in runs.0.values_mut() {
        hide_whole(run, prefix);
        for length in (MIN_PIECE_BYTES..prefix.len()).rev() {
            if run.ends_with(&prefix[..length]) {
                let start = run.len() - length;
                mask(&mut run[start..]);
            }
        }
    }
}

pub fn hide(snapshot: &mut Snapshot, prefix: &str) {
    for line in &mut snapshot.expected {
        hide_in_text(line, prefix);
    }
    for binary in &mut snapshot.binaries {
        hide_in_runs(&mut binary.memory, prefix.as_bytes());
    }
    if let Some(thread) = &mut snapshot.thread {
        hide_in_runs(&mut thread.memory, prefix.as_bytes());
    }
}

/// The first path of the machine in the snapshot's memory or in its file's text.
pub fn find_local_path(snapshot: &Snapshot, text: &str) -> Option<String> {
    let binaries = snapshot.binaries.iter().map(|binary| &binary.memory);
    let runs =
        binaries.chain(snapshot.thread.iter().map(|thread| &thread.memory)).flat_map(|runs| runs.0.values());
    for bytes in runs.map(Vec::as_slice).chain([text.as_bytes()]) {
        for start in 0..bytes.len() {
            if LOCAL_FOLDERS.iter().any(|folder| bytes[start..].starts_with(folder.as_bytes())) {
                let path = bytes[start..].iter().take_while(|byte| byte.is_ascii_graphic());
                return Some(path.map(|&byte| char::from(byte)).collect());
            }
        }
    }
    None
}
