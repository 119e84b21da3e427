//! Owning the sampling signal: telling ours from the program's, and passing the program's on.
//!
//! A signal of our number that we did not send is *foreign*.

pub(super) mod cause;
mod dispatch;
pub(super) mod install;
pub(super) mod program;

pub use cause::{FROM_COLLECTOR, is_foreign, is_own};
pub use program::{
    CHOICES, choose, number, program_action, program_blocks, program_handles, set_program_action,
    woke_spuriously,
};

pub use super::held::set_program_blocks;
pub use super::sys::{first_word, set_first_word};
