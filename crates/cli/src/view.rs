//! `tickscope view`.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::Stdio;

use tickscope_export::Format;
use tickscope_live::http::Response;

use crate::failure::Failure;
use crate::input::Input;
use crate::os::{self, Stop};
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
    let how = match is_opened {
        true => "the viewer is opening in your browser",
        false if access.has_own_token() => "open this address in a browser, with ?token=TOKEN after it",
        false => "open this address in a browser",
    };
    say(&format!("{how}. Ctrl-C stops the server."));
    further_reach.iter().for_each(|reach| say(reach));
    stop.wait();
    Ok(())
}

/// Unless the user has named one, only at a desktop's terminal.
fn open_browser(url: &str) -> bool {
    let named = std::env::var_os("BROWSER").filter(|browser| !browser.is_empty());
    named.into_iter().chain(os::opener().filter(|_| io::stderr().is_terminal())).any(|browser| {
        os::browser(&browser)
            .arg(url)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .is_ok()
    })
}
