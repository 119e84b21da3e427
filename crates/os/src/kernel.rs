//! What the running kernel says of its own code. Where there is no Linux, each answer is empty.

/// The text of `/proc/kallsyms`.
pub fn symbols() -> String {
    String::from_utf8_lossy(&std::fs::read("/proc/kallsyms").unwrap_or_default()).into_owned()
}

/// As `uname -r` prints it.
pub fn release() -> String {
    std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default().trim().into()
}

pub fn build_id() -> Option<Vec<u8>> {
    const BUILD_ID: usize = 3;
    let notes = std::fs::read("/sys/kernel/notes").ok()?;
    let mut rest = &notes[..];
    loop {
        let word = |at: usize| Some(u32::from_ne_bytes(*rest.get(at..)?.first_chunk()?) as usize);
        let (name_bytes, id_bytes, kind) = (word(0)?, word(4)?, word(8)?);
        let (name, after) = rest[12..].split_at_checked(name_bytes.next_multiple_of(4))?;
        if kind == BUILD_ID && name == b"GNU\0" {
            return Some(after.get(..id_bytes)?.into());
        }
        rest = after.get(id_bytes.next_multiple_of(4)..)?;
    }
}
