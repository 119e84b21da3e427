//! Declares every kind of record: those that a file stores, and the notices that share their encoding.

mod map_problem;
mod notices;
mod record;
mod stored;

pub use self::map_problem::MapProblem;
pub use self::notices::{Forget, Move, OwnLogs, Register, Retire};
pub use self::record::Record;
pub use self::stored::*;
