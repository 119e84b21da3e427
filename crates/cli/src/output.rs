//! This file creates a recording's file without losing what was at its path.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use tickscope_format::MAGIC;
use tickscope_os::files::{create_private, facts, make_private};
use tickscope_text::say;

/// Where a recording is written and read unless another file is named.
pub const DEFAULT_FILE: &str = "tickscope.tks";

pub fn is_recording(path: &Path) -> bool {
    let mut magic = [0; MAGIC.len()];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
        && magic == MAGIC
}

/// A newly created recording. Unless `keep` is called, dropping it puts everything back as it was, for when
/// the program could not be started.
#[derive(Default)]
pub struct Output {
    created: Option<PathBuf>,
    /// Where the earlier file waits, and where it was.
    set_aside: Option<(PathBuf, PathBuf)>,
}

pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// The piece before the newest, of a recording whose size is bounded.
pub fn earlier_piece(path: &Path) -> PathBuf {
    with_suffix(path, ".earlier")
}

/// Left where they are, pieces would pass for those of the recordings that have just taken these names.
fn move_earlier_piece(path: &Path, old: &Path) {
    let [piece, old_piece] = [path, old].map(earlier_piece);
    if is_recording(&old_piece) {
        let _ = fs::remove_file(&old_piece);
    }
    if is_recording(&piece) && old_piece.symlink_metadata().is_err() {
        let _ = fs::rename(piece, old_piece);
    }
}

impl Output {
    pub fn create(path: &Path) -> io::Result<(Self, File)> {
        if path == Path::new("-") {
            return Err(io::Error::other("standard output belongs to the program"));
        }
        let mut output = Self::default();
        let mut path = path.to_owned();
        match path.metadata() {
            Ok(earlier) if !earlier.is_file() || earlier.len() == 0 => {
                let file = OpenOptions::new().write(true).open(&path)?;
                if earlier.is_file() {
                    let _ = make_private(&file);
                }
                return Ok((output, file));
            }
            Ok(earlier) if facts(&earlier).is_program && !is_recording(&path) => {
                return Err(io::Error::other("it is a program"));
            }
            Ok(_) => {
                path = path.canonicalize()?;
                let old = with_suffix(&path, ".old");
                if old.metadata().is_ok_and(|old| !old.is_file() || old.len() > 0) && !is_recording(&old) {
                    return Err(io::Error::other(format!(
                        "{} is not a recording, and would be replaced",
                        old.display()
                    )));
                }
                let aside = with_suffix(&old, &format!(".{}", std::process::id()));
                fs::rename(&path, &aside)?;
                output.set_aside = Some((aside, path.clone()));
            }
            Err(_) => {}
        }
        let file = create_private(&path)?;
        output.created = Some(path);
        Ok((output, file))
    }

    /// Keeps the new file for good, and the earlier one under the suffix `.old`.
    pub fn keep(mut self) {
        self.created = None;
        let Some((aside, path)) = self.set_aside.take() else { return };
        let old = with_suffix(&path, ".old");
        if fs::rename(&aside, &old).is_err() {
            return say(format!("the earlier file is kept as {}", aside.display()));
        }
        move_earlier_piece(&path, &old);
        if !is_recording(&old) {
            say(format!("{} was not a recording; it is kept as {}", path.display(), old.display()));
        }
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        if let Some(path) = &self.created {
            let _ = fs::remove_file(path);
        }
        if let Some((aside, path)) = &self.set_aside {
            let _ = fs::rename(aside, path);
        }
    }
}
