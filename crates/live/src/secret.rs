//! Tokens and passwords can be given in files, which this module reads.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::error::invalid;

const MAX_BYTES: u64 = 16 << 10;

/// Returns the file's one line, without the space and the byte-order mark that editors add.
pub fn read(path: &Path) -> io::Result<String> {
    let mut text = String::new();
    let read = File::open(path).and_then(|file| file.take(MAX_BYTES).read_to_string(&mut text));
    let secret = text.trim_start_matches('\u{feff}').trim();
    let why = match read {
        Err(error) if error.kind() == io::ErrorKind::NotFound => "there is no such file".into(),
        Err(error) => error.kind().to_string(),
        Ok(_) if secret.is_empty() || secret.contains(char::is_control) => {
            "it is not one line of text".into()
        }
        Ok(_) => return Ok(secret.into()),
    };
    Err(invalid(format!("cannot use {}: {why}; name a file with the secret on one line", path.display())))
}
