//! Lists the unwind rules in a file's `.debug_frame`, which is all that code built with `-g` and without unwind tables has.

use std::ops::Range;

use object::{Architecture, Object};
use tickscope_unwind::{Aarch64, Rule, X86_64, debug_frame_rules};
use tickscope_wire::rule_lists::row;

use crate::file::ModuleFile;

/// The rows of a [list](tickscope_wire::rule_lists) for the code at these addresses.
pub(crate) fn rows(file: &ModuleFile, code: &Range<u64>) -> Vec<u64> {
    let mut rules = Vec::new();
    let accept = |addresses: Range<u64>, rule: Rule| {
        let offset = |address: u64| u32::try_from(address.checked_sub(code.start)?).ok();
        if let (Some(start), Some(end)) = (offset(addresses.start), offset(addresses.end))
            && start < end
            && addresses.end <= code.end
        {
            rules.push((start, end, rule.to_bits()));
        }
    };
    file.with_elf(|elf| {
        // Go's frames are walked by its own tables, which know where it switches stacks.
        if elf.section_by_name(".go.buildinfo").is_some() {
            return None;
        }
        let (_, bytes) = file.section(elf, ".debug_frame")?;
        match elf.architecture() {
            Architecture::X86_64 => debug_frame_rules::<X86_64>(&bytes, accept),
            Architecture::Aarch64 => debug_frame_rules::<Aarch64>(&bytes, accept),
            _ => {}
        }
        Some(())
    });
    rules.sort_unstable();
    let (mut rows, mut covered) = (Vec::new(), 0);
    for (start, end, rule) in rules {
        if start < covered {
            continue;
        }
        if start > covered {
            rows.push(row(covered, 0));
        }
        rows.push(row(start, rule));
        covered = end;
    }
    if covered > 0 {
        rows.push(row(covered, 0));
    }
    rows.dedup_by_key(|row| *row as u32);
    rows
}
