//! Adapters for Rust services, each behind the feature of its name.

#[cfg(feature = "criterion")]
pub(crate) mod criterion;
#[cfg(feature = "future")]
pub(crate) mod future;
#[cfg(feature = "tracing")]
pub(crate) mod tracing;
