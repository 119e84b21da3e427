//! Writes each fuzzer's seeds into a folder of that fuzzer's name, under the one given.

use std::path::PathBuf;

use tickscope_fuzzkit::{code_logs, extremes, recording, ring, unwind_tables};

fn main() -> std::io::Result<()> {
    let corpus = PathBuf::from(std::env::args_os().nth(1).expect("the folder to write to"));
    for (target, seed) in [
        ("recording", recording::seed()),
        ("ring", ring::seed()),
        ("perf_map", code_logs::perf_map()),
        ("jitdump", code_logs::jitdump()),
        ("low_level_log", code_logs::low_level_log()),
        ("unwind_tables", unwind_tables::seed()),
    ] {
        std::fs::create_dir_all(corpus.join(target))?;
        std::fs::write(corpus.join(target).join("seed"), seed)?;
    }
    for place in 0..extremes::number_count() {
        std::fs::write(
            corpus.join(format!("recording/seed-{place}")),
            extremes::recording_with(&[(place, u64::MAX)]),
        )?;
    }
    Ok(())
}
