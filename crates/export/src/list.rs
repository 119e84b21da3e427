//! Writes a JSON array item by item, so that it is never whole in memory.

use std::fmt::Display;
use std::io::{self, Write};

pub struct List<'a, W: ?Sized> {
    out: &'a mut W,
    separator: &'static str,
    is_empty: bool,
}

impl<'a, W: Write + ?Sized> List<'a, W> {
    /// Begins an array with an item on each line, as a member of an open object that already has others.
    pub fn begin(out: &'a mut W, key: &str) -> io::Result<Self> {
        writeln!(out, ",\"{key}\":[")?;
        Ok(Self { out, separator: ",\n", is_empty: true })
    }

    /// Like [`Self::begin`], but with all items on one line.
    pub fn begin_dense(out: &'a mut W, key: &str) -> io::Result<Self> {
        Ok(Self { separator: ",", ..Self::begin(out, key)? })
    }

    /// Adds an item that is JSON already.
    #[inline]
    pub fn add(&mut self, item: impl Display) -> io::Result<()> {
        write!(self.next_item()?, "{item}")
    }

    /// Begins an item that the caller writes in pieces.
    #[inline]
    pub fn next_item(&mut self) -> io::Result<&mut W> {
        if !std::mem::take(&mut self.is_empty) {
            self.out.write_all(self.separator.as_bytes())?;
        }
        Ok(self.out)
    }

    pub fn end_with(mut self, items: impl IntoIterator<Item = impl Display>) -> io::Result<()> {
        for item in items {
            self.add(item)?;
        }
        self.end()
    }

    pub fn end(self) -> io::Result<()> {
        self.out.write_all(b"]")
    }
}
