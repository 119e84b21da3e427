//! `tickscope report`.

mod heap;
mod json;
pub mod table;

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::time::Instant;

use clap::{ColorChoice, ValueEnum};
use tickscope_analysis::model::{Leak, Metric, Profile, Region, Stage};
use tickscope_analysis::tree::{CallTree, Grouping, Order, TreeRow};

use self::table::Printer;
use crate::failure::{Failure, finish_output, too_large};
use crate::input::{Input, name_test};
use crate::terminal::Screen;

const DEFAULT_ROWS: usize = 30;
const DEFAULT_LEAKS: usize = 10;
const DEFAULT_TREE_PERCENT: f64 = 1.0;

#[derive(clap::Args)]
pub struct Arguments {
    /// The recording; several are merged
    #[arg(value_name = "FILE", default_value = crate::DEFAULT_FILE)]
    files: Vec<PathBuf>,

    /// Show the call tree from the roots down
    #[arg(long, conflicts_with = "callers")]
    tree: bool,
    /// Show each leaf and its callers; with =NAME, the callers of that function, or else of those that match
    #[arg(long, value_name = "NAME", num_args = 0..=1, require_equals = true)]
    callers: Option<Option<String>>,
    /// Rank the stacks that allocated by what they still hold
    #[arg(long, conflicts_with_all = ["tree", "callers", "by", "sort", "metric"])]
    leaks: bool,
    /// Show live bytes over time
    #[arg(long, conflicts_with_all = ["tree", "callers", "by", "sort", "leaks", "focus", "ignore"])]
    timeline: bool,
    /// What a row stands for
    #[arg(long, value_enum, default_value_t = By::Function)]
    by: By,
    /// With --by label, the key to group by
    #[arg(long, value_name = "KEY")]
    key: Option<String>,
    /// Order the flat table by time in the row itself, or with its callees
    #[arg(long, value_enum, default_value_t = Sort::Own)]
    sort: Sort,
    /// The most rows to show, or 0 for all [default: 30 in a flat table on a terminal, otherwise all]
    #[arg(short = 'n', long, value_name = "ROWS")]
    limit: Option<usize>,
    /// Leave out rows whose total is below this share [default: 1 in a tree as text, otherwise 0]
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    min_percent: Option<f64>,
    /// Write JSON
    #[arg(long)]
    json: bool,
    /// When to use colour
    #[arg(long, value_name = "WHEN", default_value = "auto")]
    color: ColorChoice,
    /// Fit the text to this width [default: the terminal's]
    #[arg(long, value_name = "COLUMNS", value_parser = clap::value_parser!(u16).range(40..))]
    width: Option<u16>,
    #[command(flatten)]
    input: Input,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum By {
    Function,
    Line,
    Module,
    Thread,
    Process,
    Isolate,
    State,
    /// The class of an allocation
    Class,
    /// The size of an allocation, in powers of two
    Size,
    /// The labels together, or the value of --key
    Label,
    /// A range of addresses and the time for which it held one piece of code
    Region,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Sort {
    #[value(name = "self")]
    Own,
    Total,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum View {
    Flat,
    Tree,
    Callers,
}

/// The rows of a report.
enum Body<'a> {
    Entries(View, Grouping<'a>, Vec<TreeRow<'a>>),
    Regions(Vec<(u32, &'a Region<'a>)>),
    Leaks(Vec<Leak<'a>>),
    Timeline,
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse().ok();
    number.filter(|number| (0.0..=100.0).contains(number)).ok_or("give a number from 0 to 100")
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let view = match (arguments.tree, &arguments.callers) {
        (true, _) => View::Tree,
        (_, Some(_)) => View::Callers,
        _ => View::Flat,
    };
    let grouping = match arguments.by {
        By::Region if view != View::Flat => {
            return Err(Failure::usage("regions make no tree; leave out --tree and --callers"));
        }
        By::Label => Grouping::Label(arguments.key.as_deref()),
        _ if arguments.key.is_some() => return Err(Failure::usage("--key needs --by label")),
        By::Function | By::Region => Grouping::Function,
        By::Line => Grouping::Line,
        By::Module => Grouping::Module,
        By::Thread => Grouping::Thread,
        By::Process => Grouping::Process,
        By::Isolate => Grouping::Isolate,
        By::State => Grouping::State,
        By::Class => Grouping::Class,
        By::Size => Grouping::Size,
    };
    let input = &arguments.input;
    let stray = arguments.files.iter().find(|file| !file.exists() && file.extension().is_none());
    if let Some(name) = stray.filter(|_| arguments.callers == Some(None)) {
        let name = name.display();
        return Err(Failure::usage(format!(
            "there is no recording {name}; for a function's callers, write --callers={name}"
        )));
    }
    let recording = input.open(&arguments.files)?;
    let implied = match arguments.by {
        _ if arguments.leaks || arguments.timeline => Some(Metric::LiveBytes),
        By::Class | By::Size => Some(Metric::AllocBytes),
        _ => None,
    };
    let metric = input.metric(&recording, implied)?;
    if metric.is_of_heap() && arguments.by == By::Region {
        return Err(Failure::usage("regions count samples of time; for allocations, try --by line"));
    }
    let profile = input.profile(&recording)?;

    let mut began = Instant::now();
    let tree = CallTree::new(&profile, grouping, metric);
    input.trace(&Stage::since(&mut began, "build call tree", &[(tree.node_count(), "node")]));
    let mut body = match arguments.by {
        _ if arguments.leaks => {
            profile.allow_for_whole_stacks(Some(metric)).map_err(too_large)?;
            Body::Leaks(profile.leaks(arguments.least(tree.total(), view) - 1))
        }
        _ if arguments.timeline => Body::Timeline,
        By::Region => Body::Regions(arguments.regions(&profile)),
        _ => Body::Entries(view, grouping, arguments.entries(&tree, view)?),
    };

    let screen = Screen::of(io::stdout(), arguments.color, arguments.width.map(usize::from));
    let is_for_a_glance = view == View::Flat && !arguments.json && io::IsTerminal::is_terminal(&io::stdout());
    let limit = arguments
        .limit
        .or(is_for_a_glance.then_some(if arguments.leaks { DEFAULT_LEAKS } else { DEFAULT_ROWS }))
        .filter(|&limit| limit > 0)
        .unwrap_or(usize::MAX);
    let left_out = match &mut body {
        Body::Entries(_, _, entries) => entries.drain(limit.min(entries.len())..).count(),
        Body::Leaks(leaks) => leaks.drain(limit.min(leaks.len())..).count(),
        Body::Timeline => 0,
        Body::Regions(regions) => regions.drain(limit.min(regions.len())..).count(),
    };
    let mut out = BufWriter::new(io::stdout().lock());
    let written = match arguments.json {
        true => json::write(&recording, &profile, metric, &body, &mut out),
        false => Printer { profile: &profile, metric, screen, out: &mut out }.report(&body, left_out),
    };
    finish_output("standard output", written.and_then(|()| out.flush()))?;
    input.trace(&Stage::since(&mut began, "write", &[]));
    // The process is about to end, and freeing a large profile piece by piece takes a tenth of its time.
    std::mem::forget(body);
    std::mem::forget((tree, profile));
    std::mem::forget(recording);
    Ok(())
}

impl Arguments {
    fn least(&self, total: u64, view: View) -> u64 {
        let default = if view == View::Flat || self.json { 0.0 } else { DEFAULT_TREE_PERCENT };
        ((total as f64 * self.min_percent.unwrap_or(default) / 100.0).ceil() as u64).max(1)
    }

    fn entries<'a>(&self, tree: &'a CallTree, view: View) -> Result<Vec<TreeRow<'a>>, Failure> {
        let least = self.least(tree.total(), view);
        Ok(match (view, &self.callers) {
            (View::Tree, _) => tree.top_down(least, Order::HeaviestFirst),
            (View::Callers, Some(Some(name))) => {
                let is_exact = |other: &str| other == name;
                let test = if tree.callers_of(is_exact, 0, 1).is_empty() {
                    name_test(name)
                } else {
                    let name = name.clone();
                    Box::new(move |other: &str| other == name)
                };
                let heaviest = tree.callers_of(&test, 0, 1).first().map(|entry| entry.total);
                let missing = || {
                    Failure::new(format!(
                        "no sampled function matches '{name}'; `tickscope report` lists them"
                    ))
                };
                tree.callers_of(&test, self.least(heaviest.ok_or_else(missing)?, view), usize::MAX)
            }
            (View::Callers, _) => tree.bottom_up(least),
            (View::Flat, _) => {
                let mut entries = tree.flat();
                entries.retain(|entry| entry.total >= least);
                if self.sort == Sort::Total {
                    entries.sort_by_key(|entry| std::cmp::Reverse(entry.total));
                }
                entries
            }
        })
    }

    fn regions<'a>(&self, profile: &'a Profile<'a>) -> Vec<(u32, &'a Region<'a>)> {
        let least = self.least(profile.totals().samples, View::Flat);
        let mut regions: Vec<_> =
            (0..).zip(&profile.regions).filter(|(_, region)| region.ticks.inclusive >= least).collect();
        regions.sort_by_key(|(_, Region { ticks, .. })| {
            std::cmp::Reverse((if self.sort == Sort::Own { ticks.exclusive } else { 0 }, ticks.inclusive))
        });
        regions
    }
}
