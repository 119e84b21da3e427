//! Putting the recording back if the program has deleted it, as `make clean` and `git clean` do.
//!
//! Writing goes on into a deleted file. It is put back only at the end, so that the program finds its folder as it left it.

use std::fs::{self, File};
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

use tickscope_os::files::{create_private, facts};
use tickscope_text::say;

use crate::failure::cannot_write;

/// A file that is being written, and where it belongs.
pub struct Placement {
    file: File,
    pub path: PathBuf,
    /// Whether a piece before it was taken away, after which the path that the user gave may no longer lead here.
    follows_a_loss: bool,
}

impl Placement {
    /// For a file that has just been made. `None` for a pipe or a device.
    pub fn of(path: &Path) -> Option<Self> {
        // The folder that we are in can be deleted too.
        let path = std::path::absolute(path).ok().filter(|path| path.is_file())?;
        Some(Self { file: File::open(&path).ok()?, path, follows_a_loss: false })
    }

    pub fn is_in_place(&self) -> bool {
        match (self.file.metadata(), self.path.metadata()) {
            (Ok(ours), Ok(there)) => facts(&ours).identity == facts(&there).identity,
            _ => false,
        }
    }

    /// Call it once the file is whole. Returns where it is, if the program has disturbed it.
    pub fn restore(&mut self) -> io::Result<Option<PathBuf>> {
        if self.is_in_place() {
            return Ok(self.follows_a_loss.then(|| self.path.clone()));
        }
        let mut outcome = Ok(None);
        for place in self.places() {
            match self.copy_to(&place) {
                Ok(()) => {
                    say_moved(&self.path, &place);
                    return Ok(Some(place));
                }
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    /// Makes the file for the next piece. `was_lost` says that the program took this one from its place.
    pub fn create_next(&self, was_lost: bool) -> io::Result<(File, Self)> {
        let create = |place: &Path| {
            let (file, next) = (create_with_folder(place)?, Self::of(place).ok_or(io::ErrorKind::NotFound)?);
            let follows_a_loss = self.follows_a_loss || was_lost || place != self.path;
            io::Result::Ok((file, Self { follows_a_loss, ..next }))
        };
        let [own, others @ ..] = self.places();
        create(&own).or_else(|error| {
            let (file, next) = others.iter().find_map(|place| create(place).ok()).ok_or(error)?;
            say_moved(&own, &next.path);
            Ok((file, next))
        })
    }

    /// In order of choice. If another file has the name by now, that stays.
    fn places(&self) -> [PathBuf; 3] {
        let beside = crate::output::with_suffix(&self.path, &format!(".{}", std::process::id()));
        let elsewhere = std::env::temp_dir().join(beside.file_name().unwrap_or_default());
        [self.path.clone(), beside, elsewhere]
    }

    /// For a piece that only matters if it can be kept. Returns where it is.
    pub fn restore_or_say(&mut self) -> PathBuf {
        let moved =
            self.restore().inspect_err(|error| say(cannot_write(&self.path.display().to_string(), error)));
        moved.ok().flatten().unwrap_or_else(|| self.path.clone())
    }

    fn copy_to(&mut self, place: &Path) -> io::Result<()> {
        let mut copy = create_with_folder(place)?;
        self.file.rewind()?;
        io::copy(&mut self.file, &mut copy).map(drop).inspect_err(|_| _ = fs::remove_file(place))
    }
}

fn say_moved(from: &Path, to: &Path) {
    let (path, now) = (from.display(), to.display());
    say(if from == to {
        format!("{path} was deleted while the program ran, and has been written again")
    } else {
        format!("{path} was replaced or deleted while the program ran; the recording is {now}")
    });
}

fn create_with_folder(path: &Path) -> io::Result<File> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    create_private(path)
}
