//! Taking the notices that another process sends about its code: from a runtime that links the library, or from the
//! agent on behalf of one that does not.

use std::collections::hash_map::Entry;
use std::ops::Range;

use tickscope_format::Records;
use tickscope_format::records::{CodeInfo, Definition, Forget, Move, OwnLogs, Record, Register, Retire};
use tickscope_runtimes::{CodeSink, Malformed, Runtime, SharedMemory};

use super::announce::{CodeSource, Date};
use super::external::FUNCTION_IDS;
use super::table::Catalog;

/// A program that makes new functions without end must not make the collector grow without end.
const MAX_FUNCTIONS: usize = 1 << 18;

impl Catalog {
    /// Returns `None` for a notice that is malformed. One of an unknown kind is ignored.
    pub fn apply_notice(&mut self, notice: &[u8]) -> Option<()> {
        let (tag, body) = Records(notice).next()??;
        match tag {
            Definition::TAG => _ = self.define(Definition::parse(body)?),
            Forget::TAG => self.forget(&Forget::parse(body)?),
            Register::TAG => self.register(Register::parse(body)?),
            Move::TAG => _ = self.relocate(&Move::parse(body)?),
            Retire::TAG => _ = self.retire(&Retire::parse(body)?),
            OwnLogs::TAG => self.ignore_code_logs(),
            _ => {
                if let Some(Malformed) =
                    self.ask_runtimes(|runtime, catalog| runtime.take_notice(tag, body, catalog).err())
                {
                    return None;
                }
            }
        }
        Some(())
    }

    /// Returns the first answer that any runtime gives.
    pub(super) fn ask_runtimes<T>(
        &mut self,
        mut ask: impl FnMut(&mut dyn Runtime, &mut Self) -> Option<T>,
    ) -> Option<T> {
        // They are taken out meanwhile, because they change the catalog.
        let mut runtimes = std::mem::take(&mut self.external.as_mut()?.runtimes);
        let answer = runtimes.iter_mut().find_map(|runtime| ask(runtime.as_mut(), self));
        self.external.as_mut()?.runtimes = runtimes;
        answer
    }
}

impl CodeSink for Catalog {
    fn memory(&self) -> Option<SharedMemory> {
        self.external.as_ref()?.memory.clone()
    }

    fn ignore_code_logs(&mut self) {
        if let Some(external) = &mut self.external {
            external.has_own_notices = true;
        }
    }

    fn add_code(&mut self, addresses: Range<u64>, earliest_ns: u64, likely_ns: u64, info: CodeInfo) {
        self.announce(CodeSource::Log, addresses, Date::Unknown { earliest_ns, likely_ns }, info);
    }

    fn remove_code(&mut self, start: u64, time_ns: u64) {
        self.displace(start, None, time_ns);
    }

    fn define_function(&mut self, name: &str, file: &str, first_line: u32) -> u32 {
        let ids = &mut self.external.get_or_insert_default().function_ids;
        let mut key = (name.to_owned(), file.to_owned(), first_line);
        if ids.len() >= MAX_FUNCTIONS && !ids.contains_key(&key) {
            key = ("[too many functions]".into(), String::new(), 0);
        }
        let unused_id = FUNCTION_IDS.start as u32 + ids.len() as u32;
        match ids.entry(key) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                let (name, file, line) = new.key().clone();
                new.insert(unused_id);
                self.define(Definition {
                    id: unused_id.into(),
                    texts: vec![name, file],
                    line,
                    ..Definition::default()
                });
                unused_id
            }
        }
    }
}
