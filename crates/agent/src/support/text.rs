//! A `Text` is a C string in an array of fixed size, for code that cannot allocate.

use core::ffi::CStr;

/// Any bytes are valid.
pub struct Text<const N: usize>([u8; N]);

impl<const N: usize> Text<N> {
    pub const EMPTY: Self = Self([0; N]);

    /// Returns `None` if the parts do not fit.
    pub fn join<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Option<Self> {
        let mut text = Self::EMPTY;
        text.set(parts)?;
        Some(text)
    }

    /// Replaces the text with the joined parts. Returns `None` if they do not fit.
    pub fn set<'a>(&mut self, parts: impl IntoIterator<Item = &'a [u8]>) -> Option<&CStr> {
        let mut places = self.0.iter_mut();
        for &byte in parts.into_iter().flatten().chain(&[0]) {
            *places.next()? = byte;
        }
        Some(self.as_c_str())
    }

    pub fn as_c_str(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.0).unwrap_or_default()
    }
}
