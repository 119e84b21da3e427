//! This file writes a comparison as text.

use std::io::{self, Write};

use anstyle::AnsiColor;
use tickscope_analysis::diff::{Change, Diff};
use tickscope_analysis::metric::Metric;
use tickscope_analysis::model::Profile;
use tickscope_text::{counted, inert};

use super::arguments::Arguments;
use crate::folding;
use crate::terminal::{BOLD, DIM, Screen, fit, more_rows};
use crate::values::{Sort, most_rows};

const DEFAULT_ROWS: usize = 30;
const COLUMN: usize = 11;

fn signed(change: &Change, metric: Metric) -> String {
    let sign = if change.growth() < 0.0 { '-' } else { '+' };
    format!("{sign}{}", metric.show(change.growth().abs().round() as u64))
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
    metric: Metric,
    sides: [&[Profile<'_>]; 2],
    Diff { whole, functions }: &Diff,
    out: &mut dyn Write,
) -> io::Result<()> {
    let screen = Screen::of(io::stdout(), arguments.color, None);
    let show = |amount: f64| metric.show(amount.round() as u64);
    for ((heading, files), profiles) in ["Before", "After"].into_iter().zip(arguments.sides()).zip(sides) {
        let totals = profiles.iter().map(Profile::totals).sum();
        let heading = screen.paint(DIM, format_args!("{heading:9}"));
        let amount = metric.show(metric.of(&totals) / profiles.len() as u64);
        let samples = counted(metric.samples(&totals), "sample");
        match files {
            [file] => {
                writeln!(out, "{heading}{amount} in {samples}, from {}", inert(&file.to_string_lossy()))?
            }
            _ => writeln!(out, "{heading}{amount} on average, from {} runs with {samples}", files.len())?,
        }
    }
    let verdict = if arguments.relative {
        "as shares, with the earlier recording scaled to the later".into()
    } else if whole.is_significant() {
        format!("{} ({})", signed(whole, metric), ratio(whole))
    } else {
        format!("{}, which is within the noise of ±{}", signed(whole, metric), show(whole.noise))
    };
    writeln!(
        out,
        "{}{}: {verdict}\n",
        screen.paint(DIM, "Change   "),
        metric.title_in(sides[1][0].contents)
    )?;

    let differ =
        Vec::from_iter(functions.iter().filter(|function| arguments.ranked(function).growth() != 0.0));
    let real = differ.iter().take_while(|function| arguments.ranked(function).is_significant()).count();
    let wanted = if arguments.all { differ.len() } else { real };
    let shown = wanted.min(most_rows(arguments.limit.unwrap_or(DEFAULT_ROWS)));
    let line = |cells: [String; 5], name: &str| {
        let room = screen.width.map_or(usize::MAX, |width| width.saturating_sub(5 * COLUMN + 2).max(20));
        format!("{}  {}", cells.map(|cell| format!("{cell:>COLUMN$}")).concat(), fit(&inert(name), room))
    };
    if shown > 0 {
        let heading =
            if arguments.sort == Sort::Own { "Function, by itself" } else { "Function, with its callees" };
        let cells = ["Change", "", "Noise", "Before", "After"].map(String::from);
        writeln!(out, "{}", screen.paint(BOLD, line(cells, heading)))?;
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
        let colour = if change.growth() > 0.0 { AnsiColor::Red } else { AnsiColor::Blue };
        let style = if change.is_significant() { colour.on_default() } else { DIM };
        writeln!(out, "{}", screen.paint(style, line(cells, &function.name)))?;
    }
    let mut note = |text: &str| writeln!(out, "{}", screen.paint(DIM, text));
    if real == 0 {
        let noise =
            if sides.iter().all(|runs| runs.len() == 1) { "sampling noise" } else { "the runs' spread" };
        note(&format!("No function changed by more than {noise}."))?;
    }
    if shown < wanted {
        note(&more_rows(wanted - shown))?;
    }
    if wanted < differ.len() {
        let rest = counted((differ.len() - wanted) as u64, "function");
        note(&format!("Within noise: {rest}; --all shows them"))?;
    }
    if sides.into_iter().flatten().any(|profile| profile.folded.is_some()) {
        note(&format!(
            "The runtime's own frames are folded into their callers; {} unfolds them",
            folding::OPTION
        ))?;
    }
    Ok(())
}
