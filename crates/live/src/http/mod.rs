//! This is a small HTTP server. The ready-made ones bound neither a request's size nor its time, or need an async runtime.
//!
//! One thread accepts connections, and each connection gets a thread for its one request. Large answers are queued for
//! a single worker thread.

mod connection;
mod guard;
mod message;
mod server;
mod shared;
mod table;

pub use self::guard::{Access, Token};
pub use self::message::{Request, Response};
pub use self::server::{Bound, Server};
