//! `tickscope view` serves the viewer's page for a recording, and opens it in a browser.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::Stdio;

use tickscope_export::Format;
use tickscope_live::http::Response;
use tickscope_text::say;

use crate::failure::Failure;
use crate::input::Input;
use crate::os::{self, Stop};
use crate::output::DEFAULT_FILE;
use crate::page::PageArguments;
use crate::serving::{AccessArguments, cannot};

#[derive(clap::Args)]
pub struct Arguments {
    /// The recording; several are merged
    #[arg(value_name = "FILE", default_value = DEFAULT_FILE)]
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
    let mut bound = access.bind(listen)?;
    let mut html = Vec::new();
    // The recording and its profile are freed before the server starts.
    {
        let (recording, page) = page.open(input, files)?;
        let metric = input.metric(&recording, None)?;
        let profile = input.profile_folding(&recording, false)?;
        page.write(&profile, metric, &mut html).map_err(|error| cannot("make the page", &error))?;
    }
    let url = bound.url();
    let ticket = bound.ticket_url().map_err(|error| cannot("make a token", &error))?;
    let further_reach = bound.further_reach();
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
    let how = if is_opened {
        "the viewer is opening in your browser"
    } else if access.has_own_token() {
        "open this address in a browser, with ?token=TOKEN after it"
    } else {
        "open this address in a browser"
    };
    say(format!("{how}. Ctrl-C stops the server."));
    if let Some(reach) = further_reach {
        say(reach);
    }
    stop.wait();
    Ok(())
}

/// Starts the browser that the user has named, or else the desktop's if we run in a terminal. Returns whether one began.
fn open_browser(url: &str) -> bool {
    let named = std::env::var_os("BROWSER").filter(|browser| !browser.is_empty());
    let of_desktop = if io::stderr().is_terminal() { os::opener() } else { None };
    for browser in [named, of_desktop].into_iter().flatten() {
        let mut command = os::browser(&browser);
        command.arg(url).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        if command.spawn().is_ok() {
            return true;
        }
    }
    false
}
