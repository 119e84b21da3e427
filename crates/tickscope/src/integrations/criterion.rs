//! A profiler for the `criterion` crate's `--profile-time`.

use std::fs::File;
use std::path::Path;

use tickscope_text::say;

use crate::{Error, Format, Options, Result, Session};

/// Profiles each benchmark under `cargo bench -- --profile-time SECONDS`, and writes `profile.tks` and `flamegraph.svg`
/// to `target/criterion/BENCHMARK/profile`.
///
/// ```
/// let criterion = criterion::Criterion::default().with_profiler(tickscope::CriterionProfiler::default());
/// ```
#[derive(Debug, Default)]
pub struct CriterionProfiler {
    options: Options,
    session: Option<Session>,
}

impl CriterionProfiler {
    /// Makes a profiler whose sessions have these options.
    pub fn new(options: Options) -> Self {
        Self { options, session: None }
    }
}

fn save(session: Session, folder: &Path) -> Result<()> {
    let (profile, flame_graph) = (session.stop()?, folder.join("flamegraph.svg"));
    let failed = |error| Error::io(&folder.display().to_string(), &error);
    std::fs::create_dir_all(folder).map_err(failed)?;
    profile.save(folder.join("profile.tks"))?;
    profile.export(Format::Flamegraph, File::create(flame_graph).map_err(failed)?)
}

impl criterion::profiler::Profiler for CriterionProfiler {
    fn start_profiling(&mut self, benchmark: &str, _: &Path) {
        match self.options.clone().start() {
            Ok(session) => self.session = Some(session),
            Err(error) => say(format_args!("{benchmark} is not profiled: {error}")),
        }
    }

    fn stop_profiling(&mut self, benchmark: &str, folder: &Path) {
        if let Some(Err(error)) = self.session.take().map(|session| save(session, folder)) {
            say(format_args!("the profile of {benchmark} is lost: {error}"));
        }
    }
}
