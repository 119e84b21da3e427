//! This file makes the man pages and shell completions from the flags' own definitions.

use std::path::Path;
use std::{fs, io};

use clap::Command;
use clap_complete::{Shell, generate};

use crate::failure::{Failure, cannot_write};

const COMPLETIONS: [(Shell, &str, &str); 3] = [
    (Shell::Bash, "share/bash-completion/completions", "tickscope"),
    (Shell::Fish, "share/fish/vendor_completions.d", "tickscope.fish"),
    (Shell::Zsh, "share/zsh/site-functions", "_tickscope"),
];

pub fn write(all: Command, prefix: &Path) -> Result<(), Failure> {
    // Completions would offer even a hidden subcommand.
    let mut shown = Command::new("tickscope")
        .version(env!("CARGO_PKG_VERSION"))
        .about(all.get_about().cloned().unwrap_or_default())
        .subcommands(all.get_subcommands().filter(|command| !command.is_hide_set()).cloned());
    let folder = |name: &str| fs::create_dir_all(prefix.join(name)).map(|()| prefix.join(name));
    let mut write_all = || -> io::Result<()> {
        clap_mangen::generate_to(shown.clone(), folder("share/man/man1")?)?;
        for (shell, place, name) in COMPLETIONS {
            let mut text = Vec::new();
            generate(shell, &mut shown, "tickscope", &mut text);
            fs::write(folder(place)?.join(name), text)?;
        }
        Ok(())
    };
    write_all().map_err(|error| Failure::new(cannot_write(&prefix.display().to_string(), &error)))
}
