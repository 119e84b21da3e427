//! The error of a failed call to the operating system.

/// The operating system's number for the failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub i32);

#[cfg(feature = "std")]
impl From<Errno> for std::io::Error {
    fn from(Errno(code): Errno) -> Self {
        Self::from_raw_os_error(code)
    }
}
