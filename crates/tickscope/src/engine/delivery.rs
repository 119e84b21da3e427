//! A profile that is on its way to a session's destination, and the name of its file.

use tickscope_probe::sys;
use tickscope_recorder::memory::Pending;

use crate::format::Format;
use crate::options::Destination;

const MAX_NAME_BYTES: usize = 80;

/// A profile, to be built and written with no lock held.
pub(crate) struct Delivery {
    pub pending: Pending,
    /// The file's name, without its extension.
    pub stem: String,
    pub destination: Destination,
    pub format: Format,
}

/// A name can be any text, and must not choose the folder.
fn for_file_name(name: &str) -> String {
    let mut safe = String::new();
    for character in name.chars() {
        safe.push(if character.is_alphanumeric() || character == '-' { character } else { '_' });
        if safe.len() > MAX_NAME_BYTES {
            safe.pop();
            break;
        }
    }
    safe
}

pub(crate) fn process_stem() -> String {
    format!("{}-{}", for_file_name(&tickscope_os::process_name()), sys::pid())
}

/// `number` counts the process's isolates from 1.
pub(super) fn isolate_stem(name: &str, number: u64) -> String {
    format!("{}-{}-{number}", process_stem(), for_file_name(name))
}
