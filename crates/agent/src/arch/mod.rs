//! Each processor has a file with the same constants, and the same macros for the functions that need assembly:
//!
//! - `tail_call_interposer!(name, before)` defines `name`. It calls `before` with its arguments, and then jumps with the
//!   same arguments to the function that `before` returns.
//! - `start_main_interposer!(before)` defines `__libc_start_main` likewise. Here `before` gets a pointer to the saved
//!   `argc` and `argv`, so that it can change them.
//! - `variadic_interposer!(name, array_form)` defines `name`, which hands all its arguments after the first to
//!   `array_form` as one array.
//! - `caller_interposer!(name, hook)` defines `name`, which calls `hook` with its six arguments and its return address.
//! - `thread_start!(name, begin)` defines a new thread's first function. It calls `begin`, and jumps to the routine that
//!   `begin` returns with its argument, so that no frame of ours stays on the stack.

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod processor;

pub(crate) use self::processor::*;
