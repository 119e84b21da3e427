//! The collector's part in gdb's JIT interface. It finds descriptors that the agent cannot see, and reads the images that
//! the agent finds by them. `agent/src/generated/` has the other part.

mod descriptors;
mod images;

pub use descriptors::{DescriptorFinder, Descriptors};
pub use images::{apply_notice, retire};
