//! The destination of a call or a jump, on any architecture.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Target {
    At(u64),
    /// The destination is read from the word at this address.
    Through(u64),
}
