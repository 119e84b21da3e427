//! `tickscope view`.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use tickscope_live::http::Response;
use tickscope_profile::export::Format;

use crate::failure::Failure;
use crate::input::Input;
use crate::page::PageArguments;
use crate::serving::{AccessArguments, cannot};
use crate::terminal::say;

#[derive(clap::Args)]
pub struct Arguments {
    /// The recording; several are merged
    #[arg(value_name = "FILE", default_value = crate::DEFAULT_FILE)]
    files: Vec<PathBuf>,
    /// Only print the address, and start no browser
    #[arg(long)]
    no_open: bool,
    /// A port on loopback, or HOST:PORT [default: any free port]
    #[arg(
        long,
        value_name = "ADDRESS",
        default_value = "0",
        hide_default_value = true,
        help_heading = "Server"
    )]
    listen: String,
    #[command(flatten)]
    access: AccessArguments,
    #[command(flatten)]
    page: PageArguments,
    #[command(flatten)]
    input: Input,
}

pub fn run(Arguments { files, no_open, listen, access, page, input }: &Arguments) -> Result<(), Failure> {
    let (mut bound, mut html) = (access.bind(listen)?, Vec::new());
    {
        let (recording, page) = page.open(input, files)?;
        let (metric, profile) = (input.metric(&recording, None)?, input.profile(&recording)?);
        page.write(&profile, metric, &mut html).map_err(|error| cannot("make the page", &error))?;
    }
    let (url, ticket) = (bound.url(), bound.ticket_url().map_err(|error| cannot("make a token", &error))?);
    let page = Response::new(Format::Html.media_type(), html);
    let server = bound.serve(
        |work| work(),
        move |request, _| match (&*request.method, &*request.path) {
            ("GET" | "HEAD", "/") => page.clone(),
            _ => Response::error(404, "unknown-route", "there is only the page, at /"),
        },
    );
    let _server = server.map_err(|error| cannot("start a thread", &error))?;
    let is_opened = !no_open && open_browser(&ticket);
    let stop = Stop::catch();
    let _ = writeln!(io::stdout(), "{url}");
    let how = match is_opened {
        true => "the viewer is opening in your browser",
        false if access.has_own_token() => "open this address in a browser, with ?token=TOKEN after it",
        false => "open this address in a browser",
    };
    say(&format!("{how}. Ctrl-C stops the server."));
    stop.wait();
    Ok(())
}

/// Unless the user has named one, only at a desktop's terminal.
fn open_browser(url: &str) -> bool {
    let variable = |name: &str| std::env::var_os(name).filter(|value| !value.is_empty());
    let has_desktop =
        variable("DISPLAY").or(variable("WAYLAND_DISPLAY")).is_some() && io::stderr().is_terminal();
    let mut browsers = variable("BROWSER").into_iter().chain(has_desktop.then(|| "xdg-open".into()));
    browsers.any(|browser| {
        let mut command = Command::new(browser);
        // In a group of its own, so that Ctrl-C leaves it open.
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        command.arg(url).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().is_ok()
    })
}

struct Stop(libc::sigset_t);

impl Stop {
    /// The server's threads have every signal blocked already.
    fn catch() -> Self {
        // SAFETY: zeros are an empty signal set, and every pointer is to a local or null.
        unsafe {
            let mut signals = std::mem::zeroed();
            [libc::SIGINT, libc::SIGTERM]
                .into_iter()
                .for_each(|signal| _ = libc::sigaddset(&mut signals, signal));
            libc::pthread_sigmask(libc::SIG_BLOCK, &signals, std::ptr::null_mut());
            Self(signals)
        }
    }

    fn wait(&self) {
        // SAFETY: the set has been filled in, and the number goes to a temporary.
        unsafe { libc::sigwait(&self.0, &mut 0) };
    }
}
