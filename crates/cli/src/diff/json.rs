//! This file writes a comparison as JSON.

use std::io::{self, Write};

use serde_json::{Value, json};
use tickscope_analysis::diff::{Change, Diff, FunctionChange};
use tickscope_analysis::metric::Metric;
use tickscope_export::{List, json, open_json};

use super::arguments::Arguments;
use crate::values::most_rows;

pub(super) fn write(
    arguments: &Arguments,
    metric: Metric,
    diff: &Diff,
    is_over_threshold: bool,
    out: &mut dyn Write,
) -> io::Result<()> {
    let heading = json!({
        "metric": metric.name(),
        "unit": metric.unit(),
        "relative": arguments.relative,
        "whole": describe(&diff.whole),
        "over_threshold": is_over_threshold,
    });
    write!(out, "{}", open_json(heading))?;
    let row = |FunctionChange { name, own, total }: &FunctionChange| {
        json(json!({"name": name, "self": describe(own), "total": describe(total)}))
    };
    let shown = diff.functions.iter().take(most_rows(arguments.limit.unwrap_or(0)));
    List::begin(out, "rows")?.end_with(shown.map(row))?;
    writeln!(out, "}}")
}

fn describe(change: &Change) -> Value {
    let [before, after, growth, noise] =
        [change.before, change.after, change.growth(), change.noise].map(|amount| amount.round() as i64);
    json!({"before": before, "after": after, "change": growth, "noise": noise, "significant": change.is_significant()})
}
