//! Node, with no option from us.

mod beyond_scripts;
mod scripts;
