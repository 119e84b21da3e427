//! The built-in logs share these helpers for writing records about generated code.

use std::borrow::Cow;
use std::io::{self, Write};

use tickscope_probe::checked_copy;
use tickscope_text::inert;

use super::event::CodeEvent;

pub(super) type Out = Box<dyn Write + Send>;

/// Writes the parts in a single write, and flushes.
pub(super) fn write_record(out: &mut Out, parts: &[&[u8]]) -> io::Result<()> {
    out.write_all(&parts.concat()).and_then(|()| out.flush())
}

/// Returns the name to show for the code, on one line and with no zero byte.
pub(super) fn name_with_tier(code: CodeEvent<'_>) -> String {
    let name = Some(inert(code.name())).filter(|name| !name.trim().is_empty()).unwrap_or("[unnamed]".into());
    if code.tier().is_empty() { name.into_owned() } else { format!("{name} [{}]", inert(code.tier())) }
}

/// Returns the bytes that the runtime gave, or else a copy by the kernel, or else zeros.
pub(super) fn machine_code<'a>(code: CodeEvent<'a>) -> io::Result<Cow<'a, [u8]>> {
    let addresses = code.addresses();
    if addresses.end - addresses.start > 1 << 30 {
        return Err(io::Error::other("a piece of code is over 1 GiB"));
    }
    if !code.bytes().is_empty() {
        return Ok(code.bytes().into());
    }
    let mut bytes = vec![0; (addresses.end - addresses.start) as usize];
    // SAFETY: a runtime does not unmap code while it is registered.
    if unsafe { checked_copy(addresses.start, &mut bytes) }.is_none() {
        bytes.fill(0);
    }
    Ok(bytes.into())
}
