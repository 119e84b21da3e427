//! Writes pprof's `profile.proto`, gzipped. This file does so for an export, and `service` for a server.

mod encoder;
mod messages;
mod running_totals;
mod service;

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use tickscope_analysis::metric::Metric;
use tickscope_analysis::model::Profile;

pub use self::encoder::Values;
use self::encoder::{Encoder, labels_of, values_of};
pub use self::running_totals::RunningTotals;
pub use self::service::{Limits, Sums};

pub(super) fn write(profile: &Profile<'_>, metric: Metric, out: &mut impl Write) -> io::Result<()> {
    let mut out = GzEncoder::new(out, Compression::fast());
    let mut encoder = Encoder::new(profile, metric);
    for (row, totals) in &profile.rows {
        let thread = &profile.contents.threads[row.thread as usize];
        let values = values_of(totals, &encoder.metrics);
        if values == Values::default() {
            continue;
        }
        let [tid, pid] =
            [thread.tid, profile.contents.processes[thread.process as usize].pid].map(|id| id.to_string());
        let ours = [
            ("thread", &*thread.name),
            ("tid", &tid),
            ("pid", &pid),
            ("mode", if row.in_kernel { "kernel" } else { "" }),
        ];
        let stack = encoder.stack(row, usize::MAX);
        // The sizes in one row are within a factor of two.
        let mean_size =
            values.chunks(2).find_map(|pair| pair[1].unsigned_abs().checked_div(pair[0].unsigned_abs()));
        encoder.sample(stack, &labels_of(profile, row, &ours), mean_size, values);
        if encoder.pending.len() >= 1 << 16 {
            out.write_all(&std::mem::take(&mut encoder.pending))?;
        }
    }
    out.write_all(&encoder.pending)?;
    out.finish().map(drop)
}
