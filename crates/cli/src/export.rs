//! `tickscope export`.

use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::Instant;

use tickscope_profile::export::Format;
use tickscope_profile::model::Stage;
use tickscope_profile::text::counted;

use crate::failure::{Failure, finish_output, too_large};
use crate::input::{Input, one_of};
use crate::output::is_recording;
use crate::page::PageArguments;
use crate::terminal;

#[derive(clap::Args)]
pub struct Arguments {
    /// The recording; several are merged
    #[arg(value_name = "FILE", default_value = crate::DEFAULT_FILE)]
    files: Vec<PathBuf>,

    /// The format to write
    #[arg(short, long, value_parser = one_of(&Format::ALL, Format::name))]
    format: Format,
    /// The file to write, in place of standard output
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    #[command(flatten)]
    page: PageArguments,
    #[command(flatten)]
    input: Input,
}

pub fn run(Arguments { files, format, output, page, input }: &Arguments) -> Result<(), Failure> {
    let output = output.as_deref().filter(|&path| path != Path::new("-"));
    match output {
        None if format.is_binary() && io::stdout().is_terminal() => {
            return Err(Failure::usage(format!("{} is a binary format; name a file with -o", format.name())));
        }
        Some(path) if is_recording(path) => {
            return Err(Failure::new(format!(
                "{} is a recording, which would be lost; choose another file with -o",
                path.display()
            )));
        }
        _ => {}
    }
    if *format != Format::Html && page.is_used() {
        return Err(Failure::usage(
            "--base and the options for source files are for the viewer; choose --format html",
        ));
    }
    let (recording, page) = page.open(input, files)?;
    let (metric, profile) = (input.metric(&recording, None)?, input.profile(&recording)?);
    format.allow_for(&profile, metric).map_err(too_large)?;
    if profile.rows.is_empty() {
        terminal::say(&format!(
            "the export is empty, with no samples: {}",
            profile.quality.why_empty(profile.contents)
        ));
    }
    profile.quality.advice(profile.contents).iter().for_each(|advice| terminal::say(advice));

    let mut began = Instant::now();
    let write = |out: &mut dyn io::Write| match format {
        Format::Html => page.write(&profile, metric, &mut io::BufWriter::new(out)).map(|files| {
            if files > 0 {
                terminal::say(&format!(
                    "the page has lines of {}; --no-source leaves them out",
                    counted(files as u64, "source file")
                ));
            }
        }),
        _ => format.write(&profile, metric, out),
    };
    match output {
        Some(path) => finish_output(&path.display().to_string(), replace_file(path, write))?,
        None => finish_output("standard output", write(&mut io::stdout().lock()))?,
    }
    input.trace(&Stage::since(&mut began, "write", &[(profile.rows.len() as u64, "stack")]));
    Ok(())
}

/// An earlier file is replaced only by a whole new one.
fn replace_file(path: &Path, write: impl Fn(&mut dyn io::Write) -> io::Result<()>) -> io::Result<()> {
    let earlier = path.symlink_metadata().ok();
    let draft = path.with_file_name(format!(".tickscope-{}.tmp", std::process::id()));
    let can_be_replaced =
        earlier.as_ref().is_none_or(|earlier| earlier.is_file() && !earlier.permissions().readonly());
    let Some(mut file) = can_be_replaced.then(|| File::create_new(&draft).ok()).flatten() else {
        return write(&mut File::create(path)?);
    };
    let permitted = earlier.map_or(Ok(()), |earlier| file.set_permissions(earlier.permissions()));
    permitted
        .and_then(|()| write(&mut file))
        .and_then(|()| fs::rename(&draft, path))
        .inspect_err(|_| _ = fs::remove_file(&draft))
}
