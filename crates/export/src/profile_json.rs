//! Writes each region of code with its ticks, as JSON. docs/exports.md describes the format.

use std::io::{self, Write};

use serde_json::{Map, Value, json};
use tickscope_analysis::code_table::FOREVER;
use tickscope_analysis::metric::Metric;
use tickscope_analysis::model::{Profile, Ticks};
use tickscope_format::Contents;
use tickscope_text::address;
use tickscope_wire::Counter;

use crate::json::{List, json, open_json};

pub fn counters(contents: &Contents) -> Map<String, Value> {
    Counter::ALL.iter().map(|&counter| (counter.name().into(), contents.counter(counter).into())).collect()
}

/// Describes a profile's regions. Ticks are samples of the metric's kind.
pub struct Codes<'a> {
    profile: &'a Profile<'a>,
    site_ticks: Vec<Ticks>,
    region_ticks: Vec<Ticks>,
    /// In the unit of the metric.
    region_amounts: Vec<Ticks>,
    /// The sites that have ticks, sorted by region and address.
    sites: Vec<usize>,
}

impl<'a> Codes<'a> {
    pub fn new(profile: &'a Profile<'a>, metric: Metric) -> Self {
        let [site_ticks, region_ticks] = profile.weigh_code(|totals| metric.samples(totals));
        let [_, region_amounts] = profile.weigh_code(|totals| metric.of(totals));
        let mut sites =
            Vec::from_iter((0..profile.sites.len()).filter(|&site| site_ticks[site].inclusive > 0));
        sites.sort_unstable_by_key(|&site| (profile.sites[site].region, profile.sites[site].address));
        Self { profile, site_ticks, region_ticks, region_amounts, sites }
    }

    pub fn describe(&self, number: u32) -> Value {
        let Profile { contents, regions, functions, sites, .. } = self.profile;
        let region = &regions[number as usize];
        let ticks = self.region_ticks[number as usize];
        let amounts = self.region_amounts[number as usize];
        let function = &functions[region.function as usize];
        let elapsed = |time: u64| (time != FOREVER).then(|| time.saturating_sub(contents.start.time_ns));
        let own = self.sites[self.sites.partition_point(|&site| sites[site].region < number)..].iter();
        let addresses = own.take_while(|&&site| sites[site].region == number).map(|&site| {
            let Ticks { exclusive, inclusive } = self.site_ticks[site];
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
    let start = &profile.contents.start;
    let totals = profile.totals();
    let codes = Codes::new(profile, metric);
    let heading = json!({
        "command": profile.command,
        "start_unix_ns": start.unix_time_ns,
        "duration_ns": profile.contents.duration_ns(),
        "period_ns": start.event.is_empty().then_some(start.period_ns),
        "metric": metric.name(),
        "event": (!start.event.is_empty()).then_some(&start.event),
        "total": metric.of(&totals),
        "counters": counters(profile.contents),
    });
    write!(out, r#"{{"type":"Profile","samples":{},{}"#, metric.samples(&totals), &open_json(heading)[1..])?;
    let sampled = (0..).zip(&codes.region_ticks).filter(|(_, ticks)| ticks.inclusive > 0);
    List::begin(out, "codes")?.end_with(sampled.map(|(region, _)| json(codes.describe(region))))?;
    writeln!(out, "}}")
}
