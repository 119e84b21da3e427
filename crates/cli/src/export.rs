//! `tickscope export` writes a recording in another tool's format, or as the viewer's page.

use std::fs::{self, File, Metadata};
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::Instant;

use tickscope_analysis::stage::Stage;
use tickscope_export::Format;
use tickscope_os::files::{create_like, limit_readers};
use tickscope_text::{counted, say};

use crate::failure::{Failure, finish_output, too_large};
use crate::folding;
use crate::input::Input;
use crate::output::{DEFAULT_FILE, is_recording};
use crate::page::PageArguments;
use crate::values::one_of;

#[derive(clap::Args)]
pub struct Arguments {
    /// The recording; several are merged
    #[arg(value_name = "FILE", default_value = DEFAULT_FILE)]
    files: Vec<PathBuf>,

    /// The format to write
    #[arg(short, long, value_parser = one_of(&Format::ALL, Format::name))]
    format: Format,
    /// The file to write, in place of standard output
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// Name the whole command line, which can hold passwords, and not only the program and its script
    #[arg(long)]
    keep_arguments: bool,
    /// Fold the runtime's own frames in the format `folded` too, which otherwise has every frame
    #[arg(long, conflicts_with = "show_runtime")]
    hide_runtime: bool,
    #[command(flatten)]
    page: PageArguments,
    #[command(flatten)]
    input: Input,
}

pub fn run(
    Arguments { files, format, output, keep_arguments, hide_runtime, page, input }: &Arguments,
) -> Result<(), Failure> {
    let output = output.as_deref().filter(|&path| path != Path::new("-"));
    if output.is_none() && format.is_binary() && io::stdout().is_terminal() {
        return Err(Failure::usage(format!("{} is a binary format; name a file with -o", format.name())));
    }
    if let Some(path) = output.filter(|path| is_recording(path)) {
        return Err(Failure::new(format!(
            "{} is a recording, which would be lost; choose another file with -o",
            path.display()
        )));
    }
    if *format != Format::Html && page.is_used() {
        return Err(Failure::usage(
            "--base and the options for source files are for the viewer; choose --format html",
        ));
    }
    let recordings = Vec::from_iter(files.iter().chain(page.base()).filter_map(|path| path.metadata().ok()));
    let (recording, page) = page.open(input, files)?;
    let metric = input.metric(&recording, None)?;
    let folds = *hide_runtime || (format.folds_runtime() && !input.show_runtime);
    // The page folds for itself.
    let mut profile = input.profile_folding(&recording, folds && *format != Format::Html)?;
    if *keep_arguments {
        profile.command.clone_from(&recording.contents.start.command);
    }
    format.allow_for(&profile, metric).map_err(too_large)?;
    if profile.rows.is_empty() {
        let why = profile.quality.why_empty(profile.contents);
        say(format!("the export is empty, with no samples: {why}"));
    }
    if !format.has_tasks() && profile.rows_with(metric).any(|row| profile.contents.holds_tasks(row.thread)) {
        say("suspended tasks are left out, because they overlap in time; pprof and speedscope have them");
    }
    for advice in profile.quality.advice(profile.contents) {
        say(advice);
    }
    if !hide_runtime && let Some(what) = folding::what_was_folded(&profile, metric, folding::OPTION) {
        say(format!("folded {what}"));
    }

    let mut began = Instant::now();
    let write = |out: &mut dyn io::Write| {
        if *format != Format::Html {
            return format.write(&profile, metric, out);
        }
        let files = page.write(&profile, metric, &mut io::BufWriter::new(out))?;
        if files > 0 {
            let files = counted(files as u64, "source file");
            say(format!("the page has lines of {files}; --no-source leaves them out"));
        }
        Ok(())
    };
    match output {
        Some(path) => finish_output(&path.display().to_string(), replace_file(path, &recordings, write))?,
        None => {
            // A shell's `>` has made the file with whatever the umask allows.
            if let Some(file) = new_standard_output() {
                let _ = limit_readers(&file, &recordings);
            }
            finish_output("standard output", write(&mut io::stdout().lock()))?
        }
    }
    input.trace(&Stage::since(&mut began, "write", &[(profile.rows.len() as u64, "stack")]));
    Ok(())
}

/// Standard output, if that is an empty file.
fn new_standard_output() -> Option<File> {
    #[cfg(unix)]
    let file = File::from(std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned().ok()?);
    #[cfg(windows)]
    let file =
        File::from(std::os::windows::io::AsHandle::as_handle(&io::stdout()).try_clone_to_owned().ok()?);
    file.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() == 0).then_some(file)
}

/// An earlier file is replaced only by a whole new one. Nobody can read it who cannot read all of the `recordings`.
fn replace_file(
    path: &Path,
    recordings: &[Metadata],
    write: impl Fn(&mut dyn io::Write) -> io::Result<()>,
) -> io::Result<()> {
    let earlier = path.symlink_metadata().ok();
    let draft = path.with_file_name(format!(".tickscope-{}.tmp", std::process::id()));
    let can_be_replaced =
        earlier.as_ref().is_none_or(|earlier| earlier.is_file() && !earlier.permissions().readonly());
    let created = if can_be_replaced { create_like(&draft, recordings).ok() } else { None };
    let Some(mut file) = created else {
        let mut file = File::create(path)?;
        // A file of another user's keeps the rights that they gave it.
        let _ = limit_readers(&file, recordings);
        return write(&mut file);
    };
    // Some file systems have no rights to change.
    let _ = limit_readers(&file, &[recordings, earlier.as_slice()].concat());
    let outcome = write(&mut file).and_then(|()| fs::rename(&draft, path));
    if outcome.is_err() {
        let _ = fs::remove_file(&draft);
    }
    outcome
}
