//! The sentence by which every command says that it folded a runtime's frames.

use tickscope_analysis::metric::Metric;
use tickscope_analysis::model::Profile;
use tickscope_text::percent;

pub const OPTION: &str = "--show-runtime";

/// What was folded, to follow the word "folded", or `None` if nothing was. `how` is what unfolds it.
pub fn what_was_folded(profile: &Profile<'_>, metric: Metric, how: &str) -> Option<String> {
    // An eval loop's own time is its guest frame's from the start, so folding may move no time at all.
    let share = match metric.of(&profile.folded?) {
        0 => String::new(),
        moved => format!(" ({})", percent(moved, metric.of(&profile.totals()))),
    };
    Some(format!("the runtime's own frames{share} into their callers; {how} unfolds them"))
}
