//! These are the few things that the agent would take from the standard library, if it had one.

mod once;
mod strings;
mod text;

pub use self::once::Once;
pub use self::strings::{Strings, c_strings, environ, value_of};
pub use self::text::Text;
