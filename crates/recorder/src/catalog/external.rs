//! What a collector has to remember about a runtime in another process, which may announce its code late, without
//! times, or not at all.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::code_map::PlacedCode;
use super::known_code::KnownCode;

/// The ids of the guest functions that the collector names lie far above those that the library hands out.
pub const FUNCTION_IDS: std::ops::Range<u64> = 0x7000_0000..0x7100_0000;
/// Past this many addresses, older samples no longer get names that come late.
const MAX_SAMPLED: usize = 1 << 20;
const MAX_UNCLAIMED: usize = 64;

#[derive(Default)]
pub struct ExternalRuntime {
    /// When each address of generated code was first and last sampled.
    sampled: FxHashMap<u64, (u64, u64)>,
    sampled_in_order: BTreeSet<u64>,
    /// Addresses that had no name when they were first sampled, since this was last emptied.
    pub unclaimed: Vec<u64>,
    /// How many frames of generated code have had no name when they were sampled.
    pub nameless_frames: u64,
    /// The process announces its code directly, so its perf map and jitdump would only repeat that.
    pub has_own_notices: bool,
    pub known_code: KnownCode,
    /// The ids given to the guest functions that the collector has named, by name, file and first line.
    pub(super) function_ids: FxHashMap<(String, String, u32), u32>,
}

impl ExternalRuntime {
    #[inline]
    pub(super) fn note_sampled(&mut self, address: u64, time_ns: u64, has_name: bool) {
        self.nameless_frames += u64::from(!has_name);
        if self.sampled.len() > MAX_SAMPLED {
            self.sampled.clear();
            self.sampled_in_order.clear();
        }
        let (first_ns, last_ns) = self.sampled.entry(address).or_insert_with(|| {
            self.sampled_in_order.insert(address);
            if !has_name && self.unclaimed.len() < MAX_UNCLAIMED {
                self.unclaimed.push(address);
            }
            (time_ns, time_ns)
        });
        *first_ns = time_ns.min(*first_ns);
        *last_ns = time_ns.max(*last_ns);
    }

    /// Whether a sample may have been in this code while it was there.
    pub(super) fn was_sampled(&self, code: &PlacedCode) -> bool {
        self.sampled_in_order.range(code.addresses.clone()).any(|address| {
            let (first_ns, last_ns) = self.sampled[address];
            last_ns >= code.from_ns && first_ns < code.until_ns()
        })
    }
}
