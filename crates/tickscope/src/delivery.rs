//! Turns the samples that a session has kept into a profile with names, and writes profiles to their destination.

use std::io::{self, Write};
use std::sync::Mutex;
use std::time::Instant;

use tickscope_analysis::stage::Stage;
use tickscope_probe::heap::NoSampling;
use tickscope_recorder::memory::Pending;
use tickscope_symbols::SymbolReader;
use tickscope_text::say;

use crate::diagnostics::trace;
use crate::engine::{Delivery, Writing};
use crate::environment;
use crate::error::{Error, Result};
use crate::files::create_unique;
use crate::format::Format;
use crate::options::Destination;
use crate::profile::Profile;

/// Symbols are kept from one isolate's shutdown to the next, until a session ends. If the lock is taken, the caller makes
/// a new reader.
static KEPT_SYMBOLS: Mutex<Option<SymbolReader>> = Mutex::new(None);

pub(crate) fn take_symbols() -> SymbolReader {
    KEPT_SYMBOLS.try_lock().ok().and_then(|mut kept| kept.take()).unwrap_or_else(environment::symbol_reader)
}

pub(crate) fn build(pending: Pending, symbols: &mut SymbolReader) -> Result<Profile> {
    let mut began = Instant::now();
    let _no_sampling = NoSampling::begin();
    let unsymbolized = pending.into_unsymbolized();
    trace(Stage::since(&mut began, "encode samples", &[]));
    let addresses = unsymbolized.request_count();
    let recording = unsymbolized
        .symbolize(symbols)
        .map_err(|error| Error::unreadable("the session's recording", &error))?;
    let counts = [(addresses, "lookup"), (recording.contents.sample_count, "sample")];
    trace(Stage::since(&mut began, "read symbols", &counts));
    Ok(Profile(recording))
}

impl Delivery {
    /// Builds the profile and writes it. The caller must hold none of our locks.
    pub fn deliver(self) {
        let _writing = matches!(self.destination, Destination::Directory(_)).then(Writing::begin);
        let mut symbols = take_symbols();
        let built = build(self.pending, &mut symbols);
        if let Ok(mut kept) = KEPT_SYMBOLS.try_lock() {
            *kept = Some(symbols);
        }
        match built {
            Ok(profile) => write(&profile, &self.destination, &self.stem, self.format),
            Err(error) => say(error),
        }
    }
}

/// Writes a profile as `STEM.EXTENSION`, and reports a failure on standard error.
pub(crate) fn write(profile: &Profile, destination: &Destination, stem: &str, format: Format) {
    let name = format!("{stem}.{}", format.extension());
    let opened: io::Result<Box<dyn Write>> = match destination {
        Destination::Directory(folder) => {
            create_unique(folder, stem, format.extension()).map(|(_, file)| Box::new(file) as _)
        }
        Destination::Writers(open) => open(&name),
    };
    // In the message, "it" is the profile that has just been named.
    match opened.map_err(|error| Error::io("it", &error)).and_then(|out| profile.export(format, out)) {
        Ok(()) => trace(format_args!("wrote {name}")),
        Err(error) => say(format_args!("the profile {name} is lost: {error}")),
    }
}
