//! A session's servers and pushers share this state, which is made when the first of them starts.

use std::fmt;
use std::sync::{Arc, OnceLock};

use tickscope_live::{Host, Program, Status};

use crate::engine::{self, SessionId};
use crate::error::Result;

#[derive(Default)]
pub(crate) struct Live {
    program: OnceLock<Arc<Program>>,
    #[cfg(feature = "serve")]
    pub routes: OnceLock<Arc<tickscope_live::routes::Routes>>,
}

impl Live {
    /// Returns the session as something to serve or push. In a forked child, the engine gives the error.
    pub fn program(&self, id: SessionId) -> Result<&Arc<Program>> {
        if let Some(program) = self.program.get()
            && id.catch_up() != Status::Forked
        {
            return Ok(program);
        }
        let program = engine::live::program(id)?;
        Ok(self.program.get_or_init(|| program))
    }
}

impl fmt::Debug for Live {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Live").finish_non_exhaustive()
    }
}
