//! This file writes an annotation as JSON, which docs/annotate.md describes.

use std::io::{self, Write};

use serde_json::{Value, json};
use tickscope_analysis::annotate::{Counts, Missing, SourceLine, Version};
use tickscope_analysis::code_table::FOREVER;
use tickscope_analysis::metric::Metric;
use tickscope_analysis::model::Profile;
use tickscope_export::json;
use tickscope_text::{address, hex, share};

pub(super) fn write(
    profile: &Profile<'_>,
    function: u32,
    metric: Metric,
    versions: &[Version<'_>],
    out: &mut dyn Write,
) -> io::Result<()> {
    let whole = metric.of(&profile.totals());
    let versions: Vec<Value> = versions.iter().map(|version| describe(profile, version, whole)).collect();
    let name = &profile.functions[function as usize].name;
    let all = json!({"function": name, "metric": metric.name(), "total": whole, "versions": versions});
    writeln!(out, "{}", json(all))
}

fn with_counts(mut fields: Value, counts: &Counts, whole: u64) -> Value {
    fields["ticks"] = counts.own.ticks.into();
    fields["share"] = share(counts.own.amount, whole).into();
    fields["call_ticks"] = counts.called.ticks.into();
    fields["call_share"] = share(counts.called.amount, whole).into();
    fields
}

fn source(at: &SourceLine<'_>) -> Value {
    json!({"function": at.function, "file": at.file, "line": at.line})
}

fn describe(profile: &Profile<'_>, version: &Version<'_>, whole: u64) -> Value {
    let function = &profile.functions[version.function as usize];
    let own = version.counts.amount();
    let elapsed = |time: u64| (time != FOREVER).then(|| time.saturating_sub(profile.contents.start.time_ns));

    let instructions = version.instructions.iter().map(|instruction| {
        let fields = json!({
            "address": address(instruction.address),
            "offset": instruction.address.wrapping_sub(version.addresses.start),
            "bytes": hex(&instruction.bytes),
            "text": instruction.text,
            "target": instruction.target,
            "source": Vec::from_iter(instruction.source.iter().map(source)),
        });
        with_counts(fields, &instruction.counts, own)
    });
    let fields = json!({
        "name": function.name,
        "kind": version.kind.name(),
        "tier": version.tier,
        "module": profile.module_name(function),
        "file": function.file,
        "pid": version.pid,
        "start": address(version.addresses.start),
        "end": address(version.addresses.end),
        "from_ns": elapsed(version.times.start),
        "until_ns": elapsed(version.times.end),
        "not_disassembled": version.missing.map(|why| match why {
            Missing::Interpreted => "interpreted",
            Missing::NoBytes => "no bytes",
            Missing::OtherArchitecture => "other architecture",
        }),
        "loops": Vec::from_iter(version.loops.iter().map(|span| json!({"first": span.start(), "last": span.end()}))),
        "lines": Vec::from_iter(version.lines.iter().map(|(at, counts)| with_counts(source(at), counts, own))),
        "instructions": Vec::from_iter(instructions),
    });
    with_counts(fields, &version.counts, whole)
}
