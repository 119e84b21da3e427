//! Creates the files that profiles are written to, without replacing any that exist.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use tickscope_os::files::create_private;

/// Makes the directory and checks that files can be created in it. The result is absolute, because the program may
/// change its current directory.
pub(crate) fn usable_directory(path: &Path) -> io::Result<PathBuf> {
    fs::create_dir_all(path)?;
    let (trial, _) = create_unique(path, &format!(".tickscope-{}", std::process::id()), "tmp")?;
    fs::remove_file(trial)?;
    path.canonicalize()
}

/// Creates `STEM.EXTENSION`, or if that exists the first of `STEM.2.EXTENSION`, `STEM.3.EXTENSION`… that does not.
pub(crate) fn create_unique(folder: &Path, stem: &str, extension: &str) -> io::Result<(PathBuf, File)> {
    let mut path = folder.join(format!("{stem}.{extension}"));
    for attempt in 2_u64.. {
        match create_private(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                path = folder.join(format!("{stem}.{attempt}.{extension}"))
            }
            outcome => return Ok((path, outcome?)),
        }
    }
    Err(io::ErrorKind::AlreadyExists.into())
}
