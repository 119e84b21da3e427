//! Choosing a frame's rule: from the cache, from the tables of its module or its generated code, or from the bytes of its code.

use super::cursor::Cursor;
use crate::cache::{Key, Landmarks, RuleCache};
use crate::guest::Guest;
use crate::memory::Memory;
use crate::modules::{Module, Modules};
use crate::processor::Processor;
use crate::rule::{Kind, Rule};
use crate::tables::{LookupError, Tables};

/// A call is longer than a byte, so an interrupted instruction never shares a key with a return address.
#[inline]
pub fn cached_rule(cache: &RuleCache, module: &Module, cursor: Cursor) -> Option<Rule> {
    cache.get(Key::new(module, cursor.address())?)
}

/// Reads a rule from the tables and caches it. If they have none, it is a guess from the instructions.
#[inline]
pub fn rule_from_tables<P: Processor>(
    tables: Option<impl Tables<P>>,
    cache: &RuleCache,
    module: &Module,
    cursor: Cursor,
    memory: &mut impl Memory,
) -> Rule {
    let landmarks = Some(Landmarks { cache, module });
    let rule = match tables
        .map(|tables| tables.rule(cursor.address(), cursor.is_interrupted(), landmarks, memory))
    {
        Some(Ok(rule)) => rule,
        Some(Err(LookupError::NotCovered)) | None => guess_in_module::<P>(module, cursor, memory),
        // The next walk may be able to read them, so this answer is not cached.
        Some(Err(LookupError::Unreadable)) => return Rule::GUESS,
    };
    if let Some(key) = Key::new(module, cursor.address()) {
        cache.insert(key, rule);
    }
    rule
}

/// Such a rule can become known after a guess has been cached, which it then replaces.
#[inline(never)]
pub fn rule_from_debug_frame(
    modules: &impl Modules,
    cache: &RuleCache,
    module: &Module,
    cursor: Cursor,
) -> Option<Rule> {
    let rule = modules.debug_frame_rule(module, cursor.address())?;
    // No call leaves the link register as it was.
    if rule.is(Kind::Linked) && !cursor.is_interrupted() {
        return None;
    }
    if let Some(key) = Key::new(module, cursor.address()) {
        cache.insert(key, rule);
    }
    Some(rule)
}

fn guess_in_module<P: Processor>(module: &Module, cursor: Cursor, memory: &mut impl Memory) -> Rule {
    let read = &mut |pc| memory.read_code(pc);
    if !cursor.is_interrupted() && P::is_return_address(cursor.pc, read) == Some(false) {
        return Rule::NEVER_CALLED;
    }
    P::look_ahead(cursor.pc, cursor.is_interrupted(), &(module.start..module.end), read)
}

/// The rule for generated code, if the program has announced the code and the rule fits the frame.
#[inline]
pub fn announced_rule<P: Processor>(
    modules: &mut impl Modules,
    cursor: Cursor,
    memory: &mut impl Memory,
) -> Option<Rule> {
    let rule = modules.generated_rule(cursor.address(), cursor.is_interrupted())?;
    let fits = if cursor.is_interrupted() {
        // Cranelift's tables have no rows for epilogues, and so still describe the frame at the return instruction.
        !rule.is(Kind::FromFp) || P::rule_in_generated_code(cursor.pc, memory) != P::NO_FRAME
    } else {
        // No call leaves the link register as it was.
        !rule.is(Kind::Linked)
    };
    fits.then_some(rule)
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
