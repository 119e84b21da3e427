//! A comparison as text.

use std::io::{self, Write};

use anstyle::AnsiColor;
use tickscope_analysis::diff::{Change, Changed};
use tickscope_analysis::model::{Metric, Profile};
use tickscope_text::{counted, inert};

use super::Arguments;
use crate::report::Sort;
use crate::report::table::{BOLD, DIM};
use crate::terminal::{Screen, fit};

const DEFAULT_ROWS: usize = 30;
const COLUMN: usize = 11;

fn signed(change: &Change, metric: Metric) -> String {
    format!(
        "{}{}",
        if change.growth() < 0.0 { '-' } else { '+' },
        metric.show(change.growth().abs().round() as u64)
    )
}

fn ratio(change: &Change) -> String {
    match (change.before > 0.0, change.after > 0.0) {
        (false, _) => "new".into(),
        (_, false) => "gone".into(),
        _ => format!("{:+.1}%", 100.0 * change.growth() / change.before),
    }
}

pub(super) fn write(
    arguments: &Arguments,
    screen: Screen,
    metric: Metric,
    profiles: &[Profile<'_>; 2],
    whole: &Change,
    functions: &[Changed],
    out: &mut dyn Write,
) -> io::Result<()> {
    let show = |amount: f64| metric.show(amount.round() as u64);
    for ((heading, file), profile) in
        [("Before", &arguments.before), ("After", &arguments.after)].into_iter().zip(profiles)
    {
        let (totals, file) = (profile.totals(), inert(&file.to_string_lossy()).into_owned());
        let (amount, samples) = (metric.show(metric.of(&totals)), counted(metric.samples(&totals), "sample"));
        writeln!(
            out,
            "{}{amount} in {samples}, from {file}",
            screen.paint(DIM, format_args!("{heading:9}"))
        )?;
    }
    let verdict = match whole.is_real() {
        _ if arguments.relative => "as shares, with the earlier recording scaled to the later".into(),
        true => format!("{} ({})", signed(whole, metric), ratio(whole)),
        false => format!("{}, which is within the noise of ±{}", signed(whole, metric), show(whole.noise)),
    };
    writeln!(out, "{}{}: {verdict}\n", screen.paint(DIM, "Change   "), metric.title())?;

    let differ =
        Vec::from_iter(functions.iter().filter(|function| arguments.ranked(function).growth() != 0.0));
    let real = differ.iter().take_while(|function| arguments.ranked(function).is_real()).count();
    let wanted = if arguments.all { differ.len() } else { real };
    let shown = wanted
        .min(Some(arguments.limit.unwrap_or(DEFAULT_ROWS)).filter(|&limit| limit > 0).unwrap_or(usize::MAX));
    let line = |cells: [String; 5], name: &str| {
        let room = screen.width.map_or(usize::MAX, |width| width.saturating_sub(5 * COLUMN + 2).max(20));
        format!("{}  {}", cells.map(|cell| format!("{cell:>COLUMN$}")).concat(), fit(&inert(name), room))
    };
    if shown > 0 {
        let heading =
            if arguments.sort == Sort::Own { "Function, by itself" } else { "Function, with its callees" };
        writeln!(
            out,
            "{}",
            screen.paint(BOLD, line(["Change", "", "Noise", "Before", "After"].map(String::from), heading))
        )?;
    }
    for function in &differ[..shown] {
        let change = arguments.ranked(function);
        let cells = [
            signed(change, metric),
            ratio(change),
            format!("±{}", show(change.noise)),
            show(change.before),
            show(change.after),
        ];
        let style = match change.is_real() {
            true if change.growth() > 0.0 => AnsiColor::Red.on_default(),
            true => AnsiColor::Blue.on_default(),
            false => DIM,
        };
        writeln!(out, "{}", screen.paint(style, line(cells, &function.name)))?;
    }
    let notes = [
        (real == 0).then(|| "No function changed by more than sampling noise.".to_owned()),
        (shown < wanted)
            .then(|| format!("… and {}; `-n 0` shows all", counted((wanted - shown) as u64, "more row"))),
        (wanted < differ.len()).then(|| {
            format!("Within noise: {}; --all shows them", counted((differ.len() - wanted) as u64, "function"))
        }),
    ];
    notes.into_iter().flatten().try_for_each(|note| writeln!(out, "{}", screen.paint(DIM, note)))
}
