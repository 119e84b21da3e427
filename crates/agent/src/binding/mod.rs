//! These modules deal with the dynamic loader's symbols: what the agent imports, the functions behind its interposers,
//! and what other libraries are bound to.

pub mod imports;
pub mod real;
pub mod rebind;
