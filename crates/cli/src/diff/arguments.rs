//! These are the options of `tickscope diff`.

use std::path::PathBuf;

use clap::ColorChoice;
use tickscope_analysis::diff::{Change, FunctionChange};

use crate::input::Input;
use crate::values::Sort;

#[derive(clap::Args)]
pub struct Arguments {
    /// The earlier recording
    pub before: PathBuf,
    /// The later one
    pub after: PathBuf,
    /// Compare shares of the whole, for runs that did different amounts of work
    #[arg(long)]
    pub relative: bool,
    /// Compare time in each function itself, or with its callees
    #[arg(long, value_enum, default_value_t = Sort::Own)]
    pub sort: Sort,
    /// Exit with 1 if the whole or a function grew, beyond noise, by more than this share of the earlier whole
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
    pub fn ranked<'a>(&self, function: &'a FunctionChange) -> &'a Change {
        if self.sort == Sort::Own { &function.own } else { &function.total }
    }
}
