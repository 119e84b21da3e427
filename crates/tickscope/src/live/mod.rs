//! Profiles of a session that is still running.

#[cfg(feature = "push")]
pub(crate) mod push;
#[cfg(feature = "serve")]
pub(crate) mod serve;

use std::sync::{Arc, OnceLock};
use std::{fmt, io};

use tickscope_live::{Host, Program, Status};

use crate::{Error, ErrorKind, Result, Session, engine};

/// What all of a session's servers and pushers share.
#[derive(Default)]
pub(crate) struct Live {
    program: OnceLock<Arc<Program>>,
    #[cfg(feature = "serve")]
    routes: OnceLock<serve::Routes>,
}

impl fmt::Debug for Live {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Live").finish_non_exhaustive()
    }
}

impl Session {
    fn program(&self) -> Result<&Arc<Program>> {
        match self.live.program.get().filter(|_| self.id().catch_up() != Status::Forked) {
            Some(program) => Ok(program),
            None => engine::live::program(self.id()).map(|program| self.live.program.get_or_init(|| program)),
        }
    }
}

fn cannot(what: fmt::Arguments<'_>, error: &io::Error) -> Error {
    let kind = if error.kind() == io::ErrorKind::InvalidInput {
        ErrorKind::InvalidInput
    } else {
        ErrorKind::Refused
    };
    Error::new(kind, format!("cannot {what}: {error}"))
}
