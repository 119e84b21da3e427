//! A JSON array that is written item by item.

use std::fmt::Display;
use std::io::{self, Write};

pub struct List<'a, W: ?Sized> {
    out: &'a mut W,
    separator: &'static str,
    is_empty: bool,
}

impl<'a, W: Write + ?Sized> List<'a, W> {
    /// Begins a further member of an object that is open, with an item on each line.
    pub fn begin(out: &'a mut W, key: &str) -> io::Result<Self> {
        writeln!(out, ",\"{key}\":[")?;
        Ok(Self { out, separator: ",\n", is_empty: true })
    }

    /// The same, all on one line.
    pub fn begin_dense(out: &'a mut W, key: &str) -> io::Result<Self> {
        Ok(Self { separator: ",", ..Self::begin(out, key)? })
    }

    /// The item is JSON already.
    #[inline]
    pub fn add(&mut self, item: impl Display) -> io::Result<()> {
        write!(self.next_item()?, "{item}")
    }

    /// For an item that is written in pieces.
    #[inline]
    pub fn next_item(&mut self) -> io::Result<&mut W> {
        if !std::mem::take(&mut self.is_empty) {
            self.out.write_all(self.separator.as_bytes())?;
        }
        Ok(self.out)
    }

    pub fn end_with(mut self, items: impl IntoIterator<Item = impl Display>) -> io::Result<()> {
        items.into_iter().try_for_each(|item| self.add(item))?;
        self.end()
    }

    pub fn end(self) -> io::Result<()> {
        self.out.write_all(b"]")
    }
}
