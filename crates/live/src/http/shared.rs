//! The server's threads share the handler and the table of connections. The worker's loop is here too.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use super::guard::Guard;
use super::message::{Request, Response};
use super::table::{ConnectionTable, Phase};
use crate::threads::Monitor;

/// Answers a request. The second argument says whether the answer is still wanted.
type Handler = dyn Fn(&Request, &dyn Fn() -> bool) -> Response + Send + Sync;

#[derive(Default)]
pub struct State {
    pub is_stopping: bool,
    pub is_listening: bool,
    pub connections: ConnectionTable,
}

pub struct Shared {
    pub guard: Guard,
    pub handler: Box<Handler>,
    pub state: Monitor<State>,
}

impl Shared {
    pub fn answer(&self, request: &Request, is_wanted: &dyn Fn() -> bool) -> Response {
        let answer = catch_unwind(AssertUnwindSafe(|| (self.handler)(request, is_wanted)));
        answer.unwrap_or_else(|_| Response::error(500, "internal", "Tickscope has a fault; please report it"))
    }

    /// Makes the next large answer. Those all come from one thread, because `malloc` keeps freed memory for each thread.
    /// Returns false once there will be no more.
    pub fn work(&self) -> bool {
        self.state
            .wait_for(Duration::from_secs(3600), |state| state.is_stopping || state.connections.has_queue());
        let Some((number, request)) = self.state.change(|state| state.connections.take_request()) else {
            let has_ended = self.state.change(|state| state.is_stopping && !state.connections.has_queue());
            self.state
                .wait_for(Duration::from_millis(100), |state| state.connections.has_room_for_an_answer());
            return !has_ended;
        };
        let response = self.answer(&request, &|| true);
        self.state.change(|state| state.connections.set_phase(number, Phase::Answered(response)));
        true
    }
}
