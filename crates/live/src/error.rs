//! A mistake in the user's options is an `io::Error` of the kind `InvalidInput`, by which callers tell it from a failure.

use std::io;

pub fn invalid(message: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, message.into())
}
