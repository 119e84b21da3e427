//! Bounding a recording's size, by keeping only its newest two pieces.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;

use tickscope_recorder::FileStore;
use tickscope_text::say;

use super::placement::Placement;
use crate::failure::{Failure, cannot_write};
use crate::output::{earlier_piece, is_recording};

/// Two pieces and the names that are still to be written make up the limit.
const PIECE_PERCENT: u64 = 45;

pub struct Rotation {
    piece_bytes: u64,
    has_said_tight: bool,
    /// The thread that finishes the earlier piece.
    finishing: Option<JoinHandle<()>>,
    /// The piece before the newest, once there is one.
    pub earlier: Option<Placement>,
}

impl Rotation {
    /// Call it once the recording has been created.
    pub fn new(path: &Path, max_bytes: u64) -> Result<Self, Failure> {
        let is_plain = path.symlink_metadata().is_ok_and(|metadata| metadata.is_file());
        if !is_plain {
            return Err(Failure::usage(format!(
                "--max-size needs a plain file, and {} is none; choose one with -o",
                path.display()
            )));
        }
        let earlier = earlier_piece(path);
        if earlier.symlink_metadata().is_ok() && !is_recording(&earlier) {
            return Err(Failure::new(format!(
                "{} is not a recording, and would be replaced; choose another file with -o",
                earlier.display()
            )));
        }
        let piece_bytes = max_bytes / 100 * PIECE_PERCENT;
        Ok(Self { piece_bytes, has_said_tight: false, finishing: None, earlier: None })
    }

    /// Returns the file for the next piece if it is time for one, and makes `newest` stand for that.
    pub fn next_file_if_due(&mut self, store: &FileStore, newest: &mut Placement) -> Option<File> {
        if store.recorder.file_bytes() < self.piece_bytes
            || !self.finishing.as_ref().is_none_or(JoinHandle::is_finished)
        {
            return None;
        }
        // Otherwise it would rotate again and again, and keep hardly any samples.
        if store.overhead_bytes > store.recorder.record_bytes() / 4 * 3 {
            if !std::mem::replace(&mut self.has_said_tight, true) {
                say(
                    "names and live blocks alone nearly fill --max-size, so the recording will be larger; raise it",
                );
            }
            return None;
        }
        let next = self.rotate(newest);
        let nowhere = |error: io::Error| {
            say(format!(
                "{}. The recording stops at this point.",
                cannot_write(&newest.path.display().to_string(), &error)
            ));
            self.piece_bytes = u64::MAX;
            File::create("/dev/null")
        };
        next.or_else(nowhere).ok()
    }

    fn rotate(&mut self, newest: &mut Placement) -> io::Result<File> {
        let was_lost = !newest.is_in_place();
        if !was_lost {
            fs::rename(&newest.path, earlier_piece(&newest.path))?;
        } else if let Some(earlier) = self.earlier.as_ref().filter(|earlier| earlier.is_in_place()) {
            // The program has deleted the piece that takes this one's place, which is put back at the end.
            fs::remove_file(&earlier.path)?;
        }
        let (file, next) = newest.create_next(was_lost)?;
        let earlier_path = earlier_piece(&next.path);
        self.earlier.insert(std::mem::replace(newest, next)).path = earlier_path;
        Ok(file)
    }

    /// Names can take a while, and the rings must not wait for them.
    pub fn finish_piece(&mut self, mut store: FileStore, time_ns: u64) {
        let place = self.earlier.as_ref().map(|piece| piece.path.display().to_string()).unwrap_or_default();
        store.recorder.flush();
        let finish = move || {
            if let Err(error) = store.finish_names(|_| {}).finish(time_ns) {
                say(cannot_write(&place, &error));
            }
        };
        self.finishing = std::thread::Builder::new().spawn(finish).ok();
    }

    /// Returns where the earlier piece is, if there is one.
    pub fn finish(mut self) -> Option<PathBuf> {
        if let Some(thread) = self.finishing.take() {
            let _ = thread.join();
        }
        self.earlier.as_mut().map(Placement::restore_or_say)
    }
}
