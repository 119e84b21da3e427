//! Serves and pushes the profiles of a session that is still running. Each half has a feature of its own.

#[cfg(feature = "push")]
pub(crate) mod push;
#[cfg(feature = "serve")]
pub(crate) mod serve;
