//! This file writes `report --lifetimes`, as text and as JSON.

use std::io;

use serde_json::{Value, json};
use tickscope_analysis::model::{LIFETIME_BOUNDS_NS, Profile};
use tickscope_analysis::tree::Lifetimes;
use tickscope_text::{inert, percent, size};

use super::locks::call_json;
use super::table::Printer;
use crate::terminal::{BOLD, DIM, fit};

const NO_STACK: &str = "[no stack]";
/// The figures take this many columns.
const FIGURES_WIDTH: usize = 53;

impl Printer<'_> {
    pub(super) fn lifetimes(&mut self, sites: &[Lifetimes<'_>]) -> io::Result<()> {
        let line = |allocated: &str, [temporary, brief, middling, long, live]: [String; 5]| {
            format!("{allocated:>9}  {temporary:>9} {brief:>7} {middling:>7} {long:>7} {live:>6}  ")
        };
        let [brief, middling] = LIFETIME_BOUNDS_NS.map(|bound| format!("<{} s", bound as f64 / 1e9));
        let headings =
            line("Allocated", ["Temporary".into(), brief, middling, "Longer".into(), "Live".into()]);
        writeln!(self.out, "{}", self.screen.paint(BOLD, headings + "Site"))?;
        let room = self.screen.width.map_or(usize::MAX, |width| width.saturating_sub(FIGURES_WIDTH).max(20));
        for Lifetimes { site, allocated_bytes, bytes } in sites {
            let whole = bytes.iter().copied().fold(0, u64::saturating_add);
            let shares = bytes.map(|part| if part == 0 { "·".into() } else { percent(part, whole) });
            let name = site.map_or(NO_STACK, |call| &self.profile.functions[call.function as usize].name);
            let place = fit(&inert(&site.map(|call| self.place_of(&call)).unwrap_or_default()), room / 2);
            let name = fit(&inert(name), room - place.chars().count() - 2);
            writeln!(
                self.out,
                "{}{name}  {}",
                line(&size(*allocated_bytes), shares),
                self.screen.paint(DIM, place)
            )?;
        }
        Ok(())
    }
}

pub(super) fn lifetimes_row(
    profile: &Profile<'_>,
    Lifetimes { site, allocated_bytes, bytes }: &Lifetimes<'_>,
) -> Value {
    let mut row = site.map_or(json!({"name": NO_STACK}), |call| call_json(profile, &call));
    row["alloc_bytes"] = json!(allocated_bytes);
    let names = ["temporary_bytes", "under_100_ms_bytes", "under_10_s_bytes", "longer_bytes", "live_bytes"];
    for (name, bytes) in names.into_iter().zip(bytes) {
        row[name] = json!(bytes);
    }
    row
}
