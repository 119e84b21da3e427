//! This file writes `report --memory`, as text and as JSON.

use std::io;

use serde_json::{Value, json};
use tickscope_analysis::model::{Profile, RESIDENT_PARTS, Reading, ResidentHistory};
use tickscope_text::{duration, inert, percent, share, size};

use super::table::Printer;
use crate::failure::Failure;
use crate::terminal::{BOLD, DIM};

const MAX_CHART_ROWS: u64 = 12;
const CHART_WIDTH: usize = 56;
/// What each part is drawn with.
const MARKS: [char; RESIDENT_PARTS.len()] = ['█', '▓', '░', '▒', '|', '=', '·'];

pub(super) fn histories(profile: &Profile<'_>) -> Result<Vec<ResidentHistory>, Failure> {
    let histories = profile.resident_histories().map_err(|error| Failure::new(error.to_string()))?;
    if !histories.is_empty() {
        Ok(histories)
    } else if profile.contents.residents.is_empty() {
        Err(Failure::new(
            "the recording has no reading of resident memory; `tickscope record --heap` takes them of the processes that last over 50 ms and that you may trace",
        ))
    } else {
        Err(Failure::new("no reading of resident memory passes the filters; loosen them"))
    }
}

/// For equal steps of time, the reading with the most in each that has any.
fn charted(readings: &[Reading]) -> Vec<Reading> {
    let (first_ns, last_ns) = (readings[0].elapsed_ns, readings[readings.len() - 1].elapsed_ns);
    let step_of =
        |reading: &Reading| (reading.elapsed_ns - first_ns) / ((last_ns - first_ns) / MAX_CHART_ROWS + 1);
    let steps = readings.chunk_by(|earlier, later| step_of(earlier) == step_of(later));
    steps.filter_map(|step| step.iter().copied().max_by_key(Reading::total)).collect()
}

impl Printer<'_> {
    pub(super) fn memory(&mut self, histories: &[ResidentHistory]) -> io::Result<()> {
        for (index, history) in histories.iter().enumerate() {
            if index > 0 {
                writeln!(self.out)?;
            }
            self.parts_table(history)?;
            writeln!(self.out)?;
            self.parts_chart(history)?;
        }
        Ok(())
    }

    fn parts_table(&mut self, history: &ResidentHistory) -> io::Result<()> {
        let process = &self.profile.contents.processes[history.process as usize];
        let (peak, last) = (history.peak(), history.readings[history.readings.len() - 1]);
        let [peak_at, last_at] = [peak, last].map(|reading| duration(reading.elapsed_ns));
        let heading = format!(
            "{}, pid {}: {} resident at {last_at}; the peak was {} at {peak_at}",
            inert(self.profile.contents.title_of(history.process)),
            process.pid,
            size(last.total()),
            size(peak.total()),
        );
        writeln!(self.out, "{}", self.screen.wrap(&heading, 0))?;
        writeln!(
            self.out,
            "{}",
            self.screen.paint(BOLD, format_args!("{:>15}  {:>15}    Part", "Last", "At the peak"))
        )?;
        for (part, (title, mark)) in history.part_titles().into_iter().zip(MARKS).enumerate() {
            let [last, peak] = [last, peak].map(|reading| match reading.parts[part] {
                0 => "·".into(),
                bytes => format!("{} {:>8}", percent(bytes, reading.total()), size(bytes)),
            });
            writeln!(self.out, "{last:>15}  {peak:>15}  {mark} {title}")?;
        }
        Ok(())
    }

    fn parts_chart(&mut self, history: &ResidentHistory) -> io::Result<()> {
        let room = self.screen.width.map_or(CHART_WIDTH, |width| width.saturating_sub(22).min(CHART_WIDTH));
        let most = history.peak().total();
        for reading in charted(&history.readings) {
            let (mut bar, mut bytes, mut columns) = (String::new(), 0_u64, 0);
            for (part, mark) in reading.parts.into_iter().zip(MARKS) {
                bytes = bytes.saturating_add(part);
                let end = (room as f64 * share(bytes, most)).round() as usize;
                bar.extend(std::iter::repeat_n(mark, end - std::mem::replace(&mut columns, end)));
            }
            let time = self.screen.paint(DIM, format_args!("{:>9}", duration(reading.elapsed_ns)));
            writeln!(self.out, "{}", format!("{time}  {:>9}  {bar}", size(reading.total())).trim_end())?;
        }
        Ok(())
    }
}

pub(super) fn memory_row(profile: &Profile<'_>, history: &ResidentHistory) -> Value {
    let readings = history.readings.iter().map(|reading| {
        let mut fields = json!({"at_ns": reading.elapsed_ns, "total": reading.total()});
        for ((name, _), bytes) in RESIDENT_PARTS.into_iter().zip(reading.parts) {
            fields[name] = json!(bytes);
        }
        fields
    });
    let process = &profile.contents.processes[history.process as usize];
    json!({"name": process.name, "pid": process.pid, "forked": history.has_inherited, "readings": Vec::from_iter(readings)})
}
