//! Finding a process's code logs, and the code that it has mapped twice.

use std::collections::HashSet;
use std::ops::Range;
use std::path::{Path, PathBuf};

use tickscope_os::files::facts;
use tickscope_os::mappings::{Mapped, executable_mappings};
use tickscope_os::process::Process;
use tickscope_runtimes::{Dialect, LogFormat};

use super::tail::{Tail, Untrusted};

const MAX_FOLDERS: usize = 16;

#[derive(Default)]
pub(super) struct Places {
    pid: u32,
    /// The pid that is in the logs' names.
    own_pid: u32,
    /// When the process began to run its program.
    began_ns: u64,
    /// A log is trusted only if it is ours or the process's.
    trusted_users: Vec<u32>,
    /// The folders in which the process has been working.
    folders: Vec<PathBuf>,
    refused: HashSet<PathBuf>,
    /// How many logs have been refused since this was last reset.
    pub newly_refused: u64,
    pub mappings: Vec<Mapped>,
}

impl Places {
    pub fn new(pid: u32, own_pid: u32, began_ns: u64) -> Self {
        Self { pid, own_pid, began_ns, ..Self::default() }
    }

    /// Looks at the process anew. What a process that is gone no longer shows stays as it was.
    pub fn scan(&mut self) {
        let process = Process::new(self.pid);
        for user in [process.owner(), Process::current().owner()].into_iter().flatten() {
            if !self.trusted_users.contains(&user) {
                self.trusted_users.push(user);
            }
        }
        if let Some(folder) = process.working_folder().or_else(|| std::env::current_dir().ok())
            && !self.folders.contains(&folder)
            && self.folders.len() < MAX_FOLDERS
        {
            self.folders.push(folder);
        }
        let mappings = executable_mappings(self.pid);
        if !mappings.is_empty() {
            self.mappings = mappings;
        }
    }

    /// Each second mapping of a file's code, as the original's addresses and its own start.
    pub fn second_mappings(&self) -> impl Iterator<Item = (Range<u64>, u64)> {
        let of_files = || self.mappings.iter().filter(|mapped| mapped.path.is_absolute());
        of_files().filter_map(move |copy| {
            Some((of_files().find_map(|original| original.original_of(copy))?, copy.addresses.start))
        })
    }

    fn perf_map_path(&self) -> PathBuf {
        format!("/tmp/perf-{}.map", self.own_pid).into()
    }

    fn jitdump_name(&self) -> String {
        format!("jit-{}.dump", self.own_pid)
    }

    /// For when the agent found something else in its place.
    pub fn refuse_perf_map(&mut self) {
        self.refused.insert(self.perf_map_path());
    }

    pub fn open_perf_map(&mut self, dialect: Dialect) -> Option<Tail> {
        self.open(self.perf_map_path(), LogFormat::PerfMap, dialect)
    }

    pub fn open_jitdump(&mut self, dialect: Dialect) -> Option<Tail> {
        let name = self.jitdump_name();
        // A runtime maps the file for perf to find. One that is gone has to be looked for in the usual places.
        let mapped = self.mappings.iter().map(|mapped| &mapped.path).filter(|path| path.ends_with(&name));
        let mut paths = Vec::from_iter(mapped.cloned());
        paths.push(Path::new("/tmp").join(&name));
        paths.extend(self.folders.iter().map(|folder| folder.join(&name)));
        paths.into_iter().find_map(|path| self.open(path, LogFormat::Jitdump, dialect))
    }

    fn open(&mut self, path: PathBuf, format: LogFormat, dialect: Dialect) -> Option<Tail> {
        match Tail::open(&self.as_we_see_it(&path), format, dialect, &self.trusted_users, self.began_ns) {
            Ok(tail) => tail,
            Err(Untrusted) => {
                self.newly_refused += u64::from(self.refused.insert(path));
                None
            }
        }
    }

    /// The process may have a root or a `/tmp` of its own. If not, the plain path is used, which outlasts the process.
    fn as_we_see_it(&self, path: &Path) -> PathBuf {
        let folder_of = |path: &Path| Some(facts(&path.parent()?.metadata().ok()?).identity);
        match Process::new(self.pid).resolve(path) {
            Some(theirs) if folder_of(&theirs).is_some_and(|folder| Some(folder) != folder_of(path)) => {
                theirs
            }
            _ => path.into(),
        }
    }
}
