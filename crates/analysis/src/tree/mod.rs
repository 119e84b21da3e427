//! These modules merge a profile's stacks by what their frames stand for, such as a function, a line or a thread.
//!
//! A [`CallTree`] has only sums. [`Stacks`] also tell where each row went, for exports that show every sample.

mod call_tree;
mod labels;
mod leaks;
mod lifetimes;
mod locks;
mod paths;

pub use self::call_tree::{CallTree, Order, TreeRow};
pub use self::labels::{Grouping, Label};
pub use self::leaks::Leak;
pub use self::lifetimes::Lifetimes;
pub use self::locks::{Lock, Place};
pub use self::paths::{Paths, Stacks};
pub use crate::traverse::Visit;
