//! Source maps, on made-up files and positions.

mod finding;
mod names;
mod project;
mod rewriting;
