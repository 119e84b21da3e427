//! Writes the viewer's disassembly: a line of JSON for each version of a function.

use std::io::{self, Write};

use rustc_hash::FxHashMap;
use tickscope_analysis::model::Profile;

use super::texts::Texts;

/// For each site, the number of its listing and its offset there.
pub(super) type Places = FxHashMap<u32, (u32, u64)>;

#[cfg(not(feature = "annotate"))]
pub(super) fn write(_: &Profile<'_>, _: &mut Texts, _: &mut dyn Write) -> io::Result<Places> {
    Ok(Places::default())
}

#[cfg(feature = "annotate")]
pub(super) fn write(profile: &Profile<'_>, texts: &mut Texts, out: &mut dyn Write) -> io::Result<Places> {
    use serde_json::json;

    use tickscope_analysis::annotate::Missing;
    use tickscope_analysis::code_table::FOREVER;
    use tickscope_text::{address, inert};

    /// Of a longer version, only what is near a sampled instruction is kept.
    const WHOLE_INSTRUCTIONS: usize = 400;
    const CONTEXT_INSTRUCTIONS: usize = 16;
    const MAX_LISTINGS: usize = 20_000;

    let mut places = Places::default();
    for (number, (version, sites)) in (0..).zip(profile.listings().take(MAX_LISTINGS)) {
        places.extend(sites.into_iter().map(|(site, offset)| (site, (number, offset))));
        let all = &version.instructions;
        let is_kept = |index: usize| {
            let near =
                index.saturating_sub(CONTEXT_INSTRUCTIONS)..all.len().min(index + CONTEXT_INSTRUCTIONS + 1);
            all.len() <= WHOLE_INSTRUCTIONS
                || all[near].iter().any(|instruction| instruction.counts.amount() > 0)
        };
        let instructions =
            all.iter().enumerate().filter(|&(index, _)| is_kept(index)).map(|(index, instruction)| {
                let (file, line) =
                    instruction.source.last().map_or((0, 0), |at| (texts.number(at.file), at.line));
                let inlined =
                    instruction.source.iter().skip(1).last().map_or(0, |at| texts.number(at.function));
                let loops = version.loops.iter().filter(|span| span.contains(&index)).count();
                let offset = instruction.address.wrapping_sub(version.addresses.start);
                json!([
                    offset,
                    instruction.bytes.len().max(1),
                    inert(&instruction.text),
                    instruction.target.as_deref().map(inert),
                    file,
                    line,
                    inlined,
                    loops
                ])
            });
        let elapsed =
            |time: u64| (time != FOREVER).then(|| time.saturating_sub(profile.contents.start.time_ns));
        let listing = json!({
            "name": inert(&profile.functions[version.function as usize].name),
            "kind": version.kind.name(),
            "tier": inert(version.tier),
            "start": address(version.addresses.start),
            "from": elapsed(version.times.start),
            "until": elapsed(version.times.end),
            "missing": version.missing.map(|why| match why {
                Missing::OtherArchitecture => "The code is for an architecture that this Tickscope cannot disassemble.",
                Missing::Interpreted | Missing::NoBytes => "The recording does not have the bytes of this code.",
            }),
            "instructions": Vec::from_iter(instructions),
        });
        writeln!(out, "{listing}")?;
    }
    Ok(places)
}
