//! Reading the headers of a loaded executable or library, which another thread may be unloading.

use core::ops::Range;

use tickscope_wire::{PE_HEADER_BYTES, pe_fingerprint};

use super::memory::copy_exactly;

/// The offset of the data directories from the PE signature.
const DIRECTORIES_AT: usize = 136;

// The numbers of two directories.
const EXCEPTIONS: usize = 3;
const DEBUG: usize = 6;
const DEBUG_ENTRY_BYTES: usize = 28;
/// The type of the debug entry that names a PDB.
const CODE_VIEW: u32 = 2;

pub(super) struct Image {
    base: u64,
    headers: [u8; PE_HEADER_BYTES],
    pub fingerprint: u64,
}

fn read<const N: usize>(address: u64) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    copy_exactly(address, &mut bytes).map(|()| bytes)
}

fn u32_at(bytes: &[u8], at: usize) -> Option<u32> {
    bytes.get(at..)?.first_chunk().copied().map(u32::from_le_bytes)
}

impl Image {
    pub fn at(base: u64) -> Option<Self> {
        let offset = u32::from_le_bytes(read(base.wrapping_add(0x3c))?);
        let headers = read(base.wrapping_add(offset.into()))?;
        Some(Self { base, headers, fingerprint: pe_fingerprint(&headers)? })
    }

    fn directory(&self, index: usize) -> Option<Range<u64>> {
        let at = DIRECTORIES_AT.wrapping_add(index << 3);
        let start = self.base.wrapping_add(u32_at(&self.headers, at)?.into());
        let count = u32_at(&self.headers, DIRECTORIES_AT - 4)? as usize;
        (index < count)
            .then_some(start..start.saturating_add(u32_at(&self.headers, at.wrapping_add(4))?.into()))
    }

    /// Where `.pdata` is.
    pub fn functions(&self) -> Range<u64> {
        self.directory(EXCEPTIONS).unwrap_or_default()
    }

    /// The GUID and the age by which a PDB is matched.
    pub fn build_id(&self) -> Option<[u8; 20]> {
        let mut entries =
            self.directory(DEBUG)?.step_by(DEBUG_ENTRY_BYTES).take(16).map_while(read::<DEBUG_ENTRY_BYTES>);
        let entry = entries.find(|entry| u32_at(entry, 12) == Some(CODE_VIEW))?;
        let [b'R', b'S', b'D', b'S', id @ ..] =
            read::<24>(self.base.wrapping_add(u32_at(&entry, 20)?.into()))?
        else {
            return None;
        };
        Some(id)
    }
}
