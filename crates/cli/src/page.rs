//! These options say what goes into the viewer's page, for `view`, `export` and `record --listen`.

use std::path::{Path, PathBuf};
use std::slice::from_ref;

use tickscope_analysis::diff::Matching;
use tickscope_analysis::sources::AllowedSources;
use tickscope_export::html::{Comparison, Page, quality};
use tickscope_format::records::Start;
use tickscope_format::{Recording, Runs};
use tickscope_os::files::{facts, this_user};

use crate::failure::Failure;
use crate::input::Input;

#[derive(clap::Args)]
pub struct SourceArguments {
    /// Show source files that are in this folder; may be repeated
    #[arg(long, value_name = "DIR", value_parser = folder, help_heading = "Viewer")]
    source_dir: Vec<PathBuf>,
    /// Also take files whose names end like this for source; may be repeated
    #[arg(long, value_name = "SUFFIX", help_heading = "Viewer")]
    source_suffix: Vec<String>,
}

#[derive(clap::Args)]
pub struct PageArguments {
    /// Show the difference from this earlier recording
    #[arg(long, value_name = "BEFORE", conflicts_with_all = ["from", "to", "at"], help_heading = "Viewer")]
    base: Option<PathBuf>,
    #[command(flatten)]
    sources: SourceArguments,
    /// Show no source, not even the current folder's for a recording that you made here
    #[arg(long, conflicts_with_all = ["source_dir", "source_suffix"], help_heading = "Viewer")]
    no_source: bool,
}

fn folder(text: &str) -> Result<PathBuf, &'static str> {
    Some(PathBuf::from(text)).filter(|path| path.is_dir()).ok_or("it is no folder; check the path")
}

impl SourceArguments {
    pub fn is_used(&self) -> bool {
        !self.source_dir.is_empty() || !self.source_suffix.is_empty()
    }

    pub fn allowed(&self) -> AllowedSources {
        AllowedSources::new(self.source_dir.clone(), self.source_suffix.clone())
    }
}

impl PageArguments {
    pub fn is_used(&self) -> bool {
        self.base.is_some() || self.no_source || self.sources.is_used()
    }

    pub fn base(&self) -> Option<&PathBuf> {
        self.base.as_ref()
    }

    fn allowed(&self, start: &Start, files: &[PathBuf]) -> AllowedSources {
        if self.no_source {
            return AllowedSources::default();
        }
        // Another user of this machine could forge the mark in a recording, but not its owner.
        let owner = |path: &Path| path.metadata().ok().map(|metadata| facts(&metadata).owner);
        if files.iter().chain(&self.base).all(|file| owner(file) == this_user()) {
            self.sources.allowed().and_own_folder(start)
        } else {
            self.sources.allowed()
        }
    }

    /// Opens the recordings. With `--base`, the one that is returned holds both sides.
    pub fn open(&self, input: &Input, files: &[PathBuf]) -> Result<(Recording, Page), Failure> {
        let mut recording = input.open(files)?;
        let mut comparison = None;
        if let Some(base) = &self.base {
            let before = input.open(from_ref(base))?;
            let names = [from_ref(base), files]
                .map(|files| Vec::from_iter(files.iter().map(|file| file.to_string_lossy())).join(" + "));
            let sides = [input.build(&before, false)?, input.build(&recording, false)?];
            comparison = Some(Comparison {
                processes_before: before.contents.processes.len(),
                names: names.clone(),
                matching: Matching::of(&sides[..1], &sides[1..], input.metric(&recording, None)?),
                qualities: sides.each_ref().map(quality),
                later_start: recording.contents.start.clone(),
            });
            recording = input.merge(&[before, recording], &names.map(PathBuf::from), Runs::KeepApart)?;
        }
        let sources = self.allowed(&recording.contents.start, files);
        Ok((recording, Page { sources, is_live: false, comparison, shows_runtime: input.show_runtime }))
    }
}
