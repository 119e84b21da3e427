//! Taking what another process says of its code: the notices of a runtime that links the library, and the guest
//! functions that the agent has read.

use std::collections::hash_map::Entry;

use tickscope_format::Records;
use tickscope_format::records::{Anchor, Definition, Forget, Move, OwnLogs, Record, Register, Retire};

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
            Anchor::TAG => self.add_anchor(Anchor::parse(body)?.address),
            Forget::TAG => self.forget(&Forget::parse(body)?),
            Register::TAG => self.register(Register::parse(body)?),
            Move::TAG => _ = self.relocate(&Move::parse(body)?),
            Retire::TAG => _ = self.retire(&Retire::parse(body)?),
            OwnLogs::TAG => {
                if let Some(external) = &mut self.external {
                    external.has_own_notices = true;
                }
            }
            _ => {}
        }
        Some(())
    }

    /// Returns the id for `Frame::interpreted`, which is the same for the same name, file and first line.
    pub fn define_function(&mut self, name: &str, file: &str, first_line: u32) -> u32 {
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
