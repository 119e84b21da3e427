//! A [`CodeObserver`] is told of each change to generated code through a [`CodeEvent`].

use std::ops::Range;
use std::{fmt, io};

use tickscope_format::records::CodeInfo;
use tickscope_recorder::catalog::PlacedCode;

use crate::time::Timestamp;

/// A piece of generated code, as an observer is told of it.
#[derive(Clone, Copy)]
pub struct CodeEvent<'a> {
    pub(super) placed: &'a PlacedCode,
    pub(super) time_ns: u64,
}

/// The source line of the innermost function, from an offset in generated code up to the next line's offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CodeLine<'a> {
    /// The offset from the start of the code.
    pub offset: u32,
    /// The source file, which is empty if it is not known.
    pub file: &'a str,
    /// The line number, counted from 1.
    pub line: u32,
}

impl<'a> CodeEvent<'a> {
    /// Returns the code's id, which no other code has. The id stays the same when the code moves.
    pub fn id(&self) -> u64 {
        self.placed.id
    }

    /// Returns the time of the event. For code that was there before the observer started, this is when the code came
    /// to its address.
    pub fn time(&self) -> Timestamp {
        Timestamp::from_nanos(self.time_ns)
    }

    /// Returns the addresses that the code occupies.
    pub fn addresses(&self) -> Range<u64> {
        self.placed.addresses.clone()
    }

    /// Returns the code's name. The name, tier, source, bytes and lines are as they were given to
    /// [`CodeBuilder`](crate::CodeBuilder), and are empty or zero if they were not given.
    pub fn name(&self) -> &'a str {
        &self.info().name
    }

    /// Returns the name of the compiler that made the code.
    pub fn tier(&self) -> &'a str {
        &self.info().tier
    }

    /// Returns the code's source file and first line.
    pub fn source(&self) -> (&'a str, u32) {
        (&self.info().file, self.info().line)
    }

    /// Returns the machine code.
    pub fn bytes(&self) -> &'a [u8] {
        &self.info().bytes
    }

    /// Returns the code's lines, in rising order of their offsets.
    pub fn lines(&self) -> impl Iterator<Item = CodeLine<'a>> + use<'a> {
        let info = self.info();
        info.lines.iter().map(|&(offset, line)| CodeLine {
            offset,
            file: info.calls_at(offset.into()).pop().map_or("", |(_, file, _)| file),
            line,
        })
    }

    fn info(&self) -> &'a CodeInfo {
        &self.placed.info
    }
}

impl fmt::Debug for CodeEvent<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("CodeEvent")
            .field("name", &self.name())
            .field("addresses", &self.addresses())
            .finish_non_exhaustive()
    }
}

/// A listener that is told of every change to [`Code`](crate::Code), one call at a time, on the thread that made the
/// change.
///
/// Its methods must not register, move or drop code, nor start or stop an observer. After a method returns an error,
/// the observer is not called again.
pub trait CodeObserver: Send {
    /// Called when the code is about to run for the first time.
    fn created(&mut self, code: CodeEvent<'_>) -> io::Result<()>;

    /// Called when the code has moved from the address `from` to its present addresses.
    fn moved(&mut self, code: CodeEvent<'_>, from: u64) -> io::Result<()> {
        let _ = (code, from);
        Ok(())
    }

    /// Called when the code has been dropped, or other code is about to take its place.
    fn retired(&mut self, code: CodeEvent<'_>) -> io::Result<()> {
        let _ = code;
        Ok(())
    }

    /// Called when the observer is being stopped, or the process is exiting.
    fn finish(&mut self) -> io::Result<()> {
        Ok(())
    }
}
