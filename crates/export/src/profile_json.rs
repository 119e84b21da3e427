//! Each region of code with its ticks. docs/exports.md describes it.

use std::io::{self, Write};

use serde_json::{Map, Value, json};
use tickscope_analysis::code_table::FOREVER;
use tickscope_analysis::model::{Metric, Profile, Ticks};
use tickscope_format::Contents;
use tickscope_text::{address, json, open_json};
use tickscope_wire::Counter;

use super::List;

pub fn counters(contents: &Contents) -> Map<String, Value> {
    Counter::ALL.iter().map(|&counter| (counter.name().into(), contents.counter(counter).into())).collect()
}

/// Describes a profile's regions. Ticks are samples of the metric's kind.
pub struct Codes<'a> {
    profile: &'a Profile<'a>,
    /// These two are of sites, and of regions.
    ticks: [Vec<Ticks>; 2],
    amounts: [Vec<Ticks>; 2],
    /// Those that have ticks, by region and address.
    sites: Vec<usize>,
}

impl<'a> Codes<'a> {
    pub fn new(profile: &'a Profile<'a>, metric: Metric) -> Self {
        let (ticks, amounts) = (
            profile.weigh_code(|totals| metric.samples(totals)),
            profile.weigh_code(|totals| metric.of(totals)),
        );
        let mut sites = Vec::from_iter((0..profile.sites.len()).filter(|&site| ticks[0][site].inclusive > 0));
        sites.sort_unstable_by_key(|&site| (profile.sites[site].region, profile.sites[site].address));
        Self { profile, ticks, amounts, sites }
    }

    pub fn describe(&self, number: u32) -> Value {
        let Profile { contents, regions, functions, sites, .. } = self.profile;
        let (region, ticks, amounts) =
            (&regions[number as usize], self.ticks[1][number as usize], self.amounts[1][number as usize]);
        let function = &functions[region.function as usize];
        let elapsed = |time: u64| (time != FOREVER).then(|| time.saturating_sub(contents.start.time_ns));
        let own = self.sites[self.sites.partition_point(|&site| sites[site].region < number)..].iter();
        let addresses = own.take_while(|&&site| sites[site].region == number).map(|&site| {
            let Ticks { exclusive, inclusive } = self.ticks[0][site];
            json!({"address": address(sites[site].address), "exclusive_ticks": exclusive, "inclusive_ticks": inclusive})
        });
        json!({
            "name": function.name,
            "kind": region.kind.name(),
            "tier": region.tier,
            "module": self.profile.module_name(function),
            "pid": contents.processes[region.process as usize].pid,
            "start": address(region.addresses.start),
            "end": address(region.addresses.end),
            "from_ns": elapsed(region.times.start),
            "until_ns": elapsed(region.times.end),
            "exclusive_ticks": ticks.exclusive,
            "inclusive_ticks": ticks.inclusive,
            "self": amounts.exclusive,
            "total": amounts.inclusive,
            "addresses": Vec::from_iter(addresses),
        })
    }
}

pub(super) fn write(profile: &Profile<'_>, metric: Metric, out: &mut impl Write) -> io::Result<()> {
    let (start, totals, codes) = (&profile.contents.start, profile.totals(), Codes::new(profile, metric));
    let heading = json!({
        "command": profile.command,
        "start_unix_ns": start.unix_time_ns,
        "duration_ns": profile.contents.duration_ns(),
        "period_ns": start.period_ns,
        "metric": metric.name(),
        "total": metric.of(&totals),
        "counters": counters(profile.contents),
    });
    write!(out, r#"{{"type":"Profile","samples":{},{}"#, metric.samples(&totals), &open_json(heading)[1..])?;
    let sampled = (0..).zip(&codes.ticks[1]).filter(|(_, ticks)| ticks.inclusive > 0);
    List::begin(out, "codes")?.end_with(sampled.map(|(region, _)| json(codes.describe(region))))?;
    writeln!(out, "}}")
}
