//! `tickscope report` shows a recording as a table or a tree. This file chooses the rows, and `text` or `json` writes them.

mod body;
mod heap;
mod json;
mod lifetimes;
mod locks;
mod memory;
pub mod table;
mod text;

use std::cmp::Reverse;
use std::collections::HashSet;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::Instant;

use clap::{ColorChoice, ValueEnum};
use tickscope_analysis::metric::Metric;
use tickscope_analysis::model::{Profile, Region};
use tickscope_analysis::stage::Stage;
use tickscope_analysis::tree::{CallTree, Grouping, Order, TreeRow};

use self::body::Body;
pub use self::body::View;
use self::table::Printer;
use crate::failure::{Failure, to_standard_output, too_large};
use crate::input::{Input, NO_STATES};
use crate::output::DEFAULT_FILE;
use crate::terminal::Screen;
use crate::values::{Sort, most_rows, name_test};

const DEFAULT_ROWS: usize = 30;
const DEFAULT_STACKS: usize = 10;
const DEFAULT_PROCESSES: usize = 3;
const DEFAULT_TREE_PERCENT: f64 = 1.0;

#[derive(clap::Args)]
pub struct Arguments {
    /// The recording; several are merged
    #[arg(value_name = "FILE", default_value = DEFAULT_FILE)]
    files: Vec<PathBuf>,

    /// Show the call tree from the roots down
    #[arg(long, conflicts_with = "callers")]
    tree: bool,
    /// Show each leaf and its callers; with =NAME, the callers of that function, or else of those that match
    #[arg(long, value_name = "NAME", num_args = 0..=1, require_equals = true)]
    callers: Option<Option<String>>,
    /// Rank the stacks that allocated by what they still hold, with those that keep growing first
    #[arg(long, conflicts_with_all = ["tree", "callers", "by", "sort", "metric"])]
    leaks: bool,
    /// Rank locks by the time lost to them, each with its waiters and holders
    #[arg(long, conflicts_with_all = ["tree", "callers", "by", "sort", "metric", "leaks", "timeline", "wait"])]
    locks: bool,
    /// Keep the threads that only waited for work, which a report of wall time otherwise leaves out
    #[arg(long)]
    idle: bool,
    /// Show live bytes over time
    #[arg(long, conflicts_with_all = ["tree", "callers", "by", "sort", "leaks", "focus", "ignore"])]
    timeline: bool,
    /// Show how long the blocks of each line lived
    #[arg(long, conflicts_with_all = ["tree", "callers", "by", "sort", "metric", "leaks", "locks", "timeline", "at"])]
    lifetimes: bool,
    /// Account for each process's resident memory over time
    #[arg(long, conflicts_with_all = ["tree", "callers", "by", "sort", "metric", "leaks", "locks", "timeline", "lifetimes",
        "at", "focus", "ignore", "thread", "isolate", "state", "label", "class", "wait", "min_percent"])]
    memory: bool,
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
    /// All the processes that ran a program of one name
    Program,
    Isolate,
    State,
    /// Running, waiting for a processor, or what a thread was blocked in
    Wait,
    /// The class of an allocation
    Class,
    /// The size of an allocation, in powers of two
    Size,
    /// The labels together, or the value of --key
    Label,
    /// A range of addresses and the time for which it held one piece of code
    Region,
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse().ok();
    number.filter(|number| (0.0..=100.0).contains(number)).ok_or("give a number from 0 to 100")
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let input = &arguments.input;
    let grouping = arguments.grouping()?;
    if arguments.callers == Some(None)
        && let Some(name) = arguments.files.iter().find(|file| !file.exists() && file.extension().is_none())
    {
        let name = name.display();
        return Err(Failure::usage(format!(
            "there is no recording {name}; for a function's callers, write --callers={name}"
        )));
    }
    let recording = input.open(&arguments.files)?;
    let metric = input.metric(&recording, arguments.implied_metric())?;
    if metric.is_of_heap() && arguments.by == By::Region {
        return Err(Failure::usage("regions count samples of time; for allocations, try --by line"));
    }
    if arguments.by == By::Wait && !recording.contents.start.thread_states {
        return Err(Failure::new(NO_STATES));
    }
    input.hides_idle.set(!arguments.idle && matches!(metric, Metric::Wall | Metric::OffCpu));
    let profile = match &arguments.callers {
        Some(Some(name)) => input.profile_showing(&recording, name)?,
        // A process can be resident with no sample.
        _ if arguments.memory => input.build(&recording, false)?,
        _ => input.profile(&recording)?,
    };

    input.tell_of_longer_names(&profile);

    let mut began = Instant::now();
    let tree = CallTree::new(&profile, grouping, metric);
    input.trace(&Stage::since(&mut began, "build call tree", &[(tree.node_count(), "node")]));
    let mut body = if arguments.leaks {
        profile.allow_for_whole_stacks(Some(metric)).map_err(too_large)?;
        let mut leaks = profile.leaks(arguments.least(tree.total()) - 1);
        if !arguments.json {
            leaks.sort_by_key(|leak| Reverse(leak.growth));
        }
        Body::Leaks(leaks)
    } else if arguments.lifetimes {
        Body::Lifetimes(profile.lifetimes(arguments.least(tree.total())))
    } else if arguments.memory {
        Body::Memory(memory::histories(&profile)?)
    } else if arguments.locks {
        let (mut locks, least) = (profile.locks(), arguments.least(tree.total()));
        locks.retain(|lock| lock.wait_ns >= least);
        Body::Locks(locks)
    } else if arguments.timeline {
        Body::Timeline
    } else if arguments.by == By::Region {
        Body::Regions(arguments.regions(&profile))
    } else {
        Body::Calls(arguments.view(), grouping, arguments.rows(&tree)?)
    };
    let left_out = body.truncate(most_rows(arguments.limit.unwrap_or(arguments.default_limit())));

    let first_note = if arguments.leaks && !arguments.json {
        heap::shutdown_note(input, &recording, &profile)?
    } else {
        None
    };

    let screen = Screen::of(io::stdout(), arguments.color, arguments.width.map(usize::from));
    to_standard_output(|out| {
        if arguments.json {
            json::write(&recording, &profile, metric, &body, out)
        } else {
            Printer { profile: &profile, metric, screen, out }.report(&body, left_out, first_note.as_deref())
        }
    })?;
    input.trace(&Stage::since(&mut began, "write", &[]));
    // The process is about to end, and freeing a large profile piece by piece takes a tenth of its time.
    std::mem::forget(body);
    std::mem::forget((tree, profile));
    std::mem::forget(recording);
    Ok(())
}

impl Arguments {
    fn view(&self) -> View {
        if self.tree {
            View::Tree
        } else if self.callers.is_some() {
            View::Callers
        } else {
            View::Flat
        }
    }

    fn grouping(&self) -> Result<Grouping<'_>, Failure> {
        if self.by == By::Region && self.view() != View::Flat {
            return Err(Failure::usage("regions make no tree; leave out --tree and --callers"));
        }
        if self.key.is_some() && self.by != By::Label {
            return Err(Failure::usage("--key needs --by label"));
        }
        Ok(match self.by {
            By::Function | By::Region => Grouping::Function,
            By::Line => Grouping::Line,
            By::Module => Grouping::Module,
            By::Thread => Grouping::Thread,
            By::Process => Grouping::Process,
            By::Program => Grouping::Program,
            By::Isolate => Grouping::Isolate,
            By::State => Grouping::State,
            By::Wait => Grouping::Wait,
            By::Class => Grouping::Class,
            By::Size => Grouping::Size,
            By::Label => Grouping::Label(self.key.as_deref()),
        })
    }

    fn implied_metric(&self) -> Option<Metric> {
        if self.locks {
            return Some(Metric::LockWait);
        }
        if self.leaks || self.timeline || self.memory {
            return Some(Metric::LiveBytes);
        }
        (self.lifetimes || matches!(self.by, By::Class | By::Size)).then_some(Metric::AllocBytes)
    }

    /// Only a flat table on a terminal is cut short. As with `--limit`, 0 means all rows.
    fn default_limit(&self) -> usize {
        if self.view() != View::Flat || self.json || !io::stdout().is_terminal() {
            return 0;
        }
        if self.memory {
            DEFAULT_PROCESSES
        } else if self.leaks || self.locks {
            DEFAULT_STACKS
        } else {
            DEFAULT_ROWS
        }
    }

    /// The least part of `total` that gets a row.
    fn least(&self, total: u64) -> u64 {
        let default = if self.view() == View::Flat || self.json { 0.0 } else { DEFAULT_TREE_PERCENT };
        ((total as f64 * self.min_percent.unwrap_or(default) / 100.0).ceil() as u64).max(1)
    }

    fn rows<'a>(&self, tree: &'a CallTree) -> Result<Vec<TreeRow<'a>>, Failure> {
        let least = self.least(tree.total());
        Ok(match (self.view(), &self.callers) {
            (View::Tree, _) => tree.top_down(least, Order::HeaviestFirst),
            (View::Callers, Some(Some(name))) => self.callers_of(tree, name)?,
            (View::Callers, _) => tree.bottom_up(least),
            (View::Flat, _) => {
                let mut rows = tree.flat();
                rows.retain(|row| row.total >= least);
                if self.sort == Sort::Total {
                    rows.sort_by_key(|row| Reverse(row.total));
                }
                rows
            }
        })
    }

    /// The callers of the functions that match the name most closely.
    fn callers_of<'a>(&self, tree: &'a CallTree, name: &str) -> Result<Vec<TreeRow<'a>>, Failure> {
        let meant = name_test(name).closest(tree.flat(), |row| &row.label.name);
        let Some(heaviest) = meant.iter().map(|row| row.total).max() else {
            return Err(Failure::new(format!(
                "no sampled function matches '{name}'; `tickscope report` lists them"
            )));
        };
        let names = HashSet::<&str>::from_iter(meant.iter().map(|row| &*row.label.name));
        Ok(tree.callers_of(|name| names.contains(name), self.least(heaviest)))
    }

    fn regions<'a>(&self, profile: &'a Profile<'a>) -> Vec<(u32, &'a Region<'a>)> {
        let least = self.least(profile.totals().samples);
        let mut regions: Vec<_> =
            (0..).zip(&profile.regions).filter(|(_, region)| region.ticks.inclusive >= least).collect();
        regions.sort_by_key(|(_, Region { ticks, .. })| {
            Reverse((if self.sort == Sort::Own { ticks.exclusive } else { 0 }, ticks.inclusive))
        });
        regions
    }
}
