//! These are the options of `tickscope diff`.

use std::path::PathBuf;

use clap::ColorChoice;
use tickscope_analysis::diff::{Change, FunctionChange};

use crate::input::Input;
use crate::values::Sort;

#[derive(clap::Args)]
pub struct Arguments {
    /// The earlier recording
    #[arg(value_name = "BEFORE", required_unless_present = "before", conflicts_with_all = ["before", "after"])]
    only_before: Option<PathBuf>,
    /// The later one
    #[arg(value_name = "AFTER", required_unless_present = "before")]
    only_after: Option<PathBuf>,
    /// Several earlier runs, whose spread counts as noise
    #[arg(long, value_name = "FILE", num_args = 1.., requires = "after")]
    before: Vec<PathBuf>,
    /// Several later runs
    #[arg(long, value_name = "FILE", num_args = 1.., requires = "before")]
    after: Vec<PathBuf>,
    /// Also compare a run whose program failed, or whose recording is not whole
    #[arg(long)]
    pub allow_failed: bool,
    /// Compare shares of the whole, for runs that did different amounts of work
    #[arg(long)]
    pub relative: bool,
    /// Compare time in each function itself, or with its callees
    #[arg(long, value_enum, default_value_t = Sort::Own)]
    pub sort: Sort,
    /// Exit with 3 if the whole or a function grew, beyond noise, by more than this share of the earlier whole
    #[arg(long, value_name = "PERCENT", value_parser = threshold)]
    pub threshold: Option<f64>,
    /// Also show the differences that are within noise
    #[arg(long)]
    pub all: bool,
    /// The most rows to show, or 0 for all [default: 30 as text, all as JSON]
    #[arg(short = 'n', long, value_name = "ROWS")]
    pub limit: Option<usize>,
    /// Write JSON, with every function
    #[arg(long)]
    pub json: bool,
    /// When to use colour
    #[arg(long, value_name = "WHEN", default_value = "auto")]
    pub color: ColorChoice,
    #[command(flatten)]
    pub input: Input,
}

fn threshold(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse().ok();
    number.filter(|number| (0.0..1e9).contains(number)).ok_or("give a percentage of 0 or more, such as 5")
}

impl Arguments {
    /// The recordings of the earlier side and of the later. Neither is empty.
    pub fn sides(&self) -> [&[PathBuf]; 2] {
        if self.before.is_empty() {
            [self.only_before.as_slice(), self.only_after.as_slice()]
        } else {
            [&self.before, &self.after]
        }
    }

    pub fn ranked<'a>(&self, function: &'a FunctionChange) -> &'a Change {
        if self.sort == Sort::Own { &function.own } else { &function.total }
    }
}
