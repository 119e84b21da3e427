//! The machine code that readers have met in one process, so that all lanes, the probe's and the sampler's, give a piece
//! of code the same id, and no two pieces share one.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tickscope_format::records::CodeInfo;

use super::read_code::{READ_CODE_IDS, ReadCode};

/// Past this much, the code is forgotten, and any that is met again gets another id.
const MAX_KEPT_BYTES: u64 = 32 << 20;
/// What keeping a piece of code is taken to cost, beside its bytes.
const ENTRY_BYTES: u64 = 512;

#[derive(Default)]
pub struct KnownCode {
    /// By the reader's key.
    code: FxHashMap<u64, Arc<ReadCode>>,
    kept_bytes: u64,
    count: u32,
}

impl KnownCode {
    pub fn get_or_add(
        &mut self,
        key: u64,
        addresses: Range<u64>,
        info: impl FnOnce() -> CodeInfo,
    ) -> Arc<ReadCode> {
        if let Some(known) = self.code.get(&key).filter(|known| known.addresses == addresses) {
            return Arc::clone(known);
        }
        if self.kept_bytes > MAX_KEPT_BYTES {
            self.code.clear();
            self.kept_bytes = 0;
        }
        self.kept_bytes += ENTRY_BYTES + (addresses.end - addresses.start);
        let id = READ_CODE_IDS.start + self.count;
        self.count = (self.count + 1) % READ_CODE_IDS.len() as u32;
        let code = Arc::new(ReadCode { id, addresses, info: info(), ..ReadCode::default() });
        self.code.insert(key, Arc::clone(&code));
        code
    }
}
