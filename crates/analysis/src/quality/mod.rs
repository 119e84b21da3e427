//! These modules say how far a recording can be trusted, and what would mend each shortfall.

mod advice;
mod cost;
mod counters;
mod figures;
mod heap;
mod interpreters;
mod managed;
mod outside;
mod shown;
mod source_maps;
mod summary;
mod unsampled;

pub use self::cost::handler_cost_ns;
pub use self::counters::counters_in_words;
pub use self::figures::Quality;
pub use self::heap::store_full_advice;
pub use self::interpreters::{advice as interpreter_advice, interpreters_read};
pub(crate) use self::managed::recyclable_bytes;
pub use self::source_maps::advice as source_map_advice;
pub use self::unsampled::obstacle_advice;
