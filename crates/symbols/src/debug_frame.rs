//! Lists the unwind rules in a file's `.debug_frame`, which is all that code built with `-g` and without unwind tables has.

use std::ops::Range;

use tickscope_unwind::{Aarch64, Rule, X86_64, debug_frame_rules};
use tickscope_wire::rule_lists::row;

use crate::file::ModuleFile;
use crate::machine_code::Architecture;
use crate::section::Bytes;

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
    // Go's frames are walked by its own tables, which know where it switches stacks.
    if let Some(elf) = file.elf().filter(|elf| elf.section(".go.buildinfo").is_none())
        && let Some(section) = Bytes::named(file, ".debug_frame")
        && let Some(bytes) = section.whole()
    {
        match elf.architecture {
            Some(Architecture::X86_64) => debug_frame_rules::<X86_64>(&bytes, accept),
            Some(Architecture::Aarch64) => debug_frame_rules::<Aarch64>(&bytes, accept),
            None => {}
        }
    }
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
