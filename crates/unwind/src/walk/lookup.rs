//! Choosing a frame's rule: from the cache, from its module's tables, or from the bytes of its code.

use super::cursor::Cursor;
use crate::cache::{Key, RuleCache};
use crate::guest::Guest;
use crate::memory::Memory;
use crate::modules::Module;
use crate::processor::Processor;
use crate::rule::Rule;
use crate::tables::{LookupError, Tables};

/// A call is longer than a byte, so an interrupted instruction never shares a key with a return address.
#[inline]
pub fn cached_rule(cache: &RuleCache, module: &Module, cursor: Cursor) -> Option<Rule> {
    cache.get(Key::new(module, cursor.address())?)
}

/// Reads a rule from the tables and caches it. It is [`Rule::GUESS`] if they have none.
#[inline]
pub fn rule_from_tables<P: Processor>(
    tables: Option<impl Tables<P>>,
    cache: &RuleCache,
    module: &Module,
    cursor: Cursor,
    memory: &mut impl Memory,
) -> Rule {
    let rule = match tables.map(|tables| tables.rule(cursor.address(), cursor.is_interrupted(), memory)) {
        Some(Ok(rule)) => rule,
        Some(Err(LookupError::NotCovered)) | None => Rule::GUESS,
        // The next walk may be able to read them, so this answer is not cached.
        Some(Err(LookupError::Unreadable)) => return Rule::GUESS,
    };
    if let Some(key) = Key::new(module, cursor.address()) {
        cache.insert(key, rule);
    }
    rule
}

/// The rule for code that no table covers. A caller is taken to have a frame record. Interrupted code may be building or
/// leaving its own, which only its instructions can tell.
#[inline]
pub fn rule_from_code<P: Processor>(
    cursor: Cursor,
    in_module: bool,
    guest: &impl Guest,
    memory: &mut impl Memory,
) -> Rule {
    if !cursor.is_interrupted() {
        Rule::GUESS
    } else if in_module {
        P::rule_in_module_code(cursor.pc, memory)
    } else if guest.is_frameless(cursor.pc) {
        P::NO_FRAME
    } else {
        P::rule_in_generated_code(cursor.pc, memory)
    }
}
