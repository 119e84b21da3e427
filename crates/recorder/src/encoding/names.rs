//! Writing the names, source lines and machine code that the symbol reader has found for native code.

use std::io::Write;

use rustc_hash::FxHashMap;
use tickscope_format::records::{Body, End, Line, Lines, Symbol, Text};
use tickscope_format::{ChunkWriter, ReadError, Recording};
use tickscope_symbols::{Answer, Request, SymbolReader};

/// The number of each text that has been written.
#[derive(Clone, Default)]
pub(super) struct Names(FxHashMap<String, u32>);

impl Names {
    pub fn write(&mut self, answer: Answer, out: &mut ChunkWriter<impl Write>) {
        match answer {
            Answer::Symbol { module, addresses, name, linkage_name } => {
                let (name, linkage_name) = (self.text(name, out), self.text(linkage_name, out));
                out.put(&Symbol {
                    module,
                    start: addresses.start,
                    length: addresses.end - addresses.start,
                    name,
                    linkage_name,
                });
            }
            Answer::Body { module, start, bytes, targets } => {
                let targets =
                    targets.into_iter().map(|(address, name)| (address, self.text(name, out))).collect();
                out.put(&Body { module, start, bytes, targets });
            }
            Answer::Lines { module, address, lines } => {
                let lines = lines.into_iter().map(|at| Line {
                    name: self.text(at.name, out),
                    file: self.text(at.file, out),
                    line: at.line,
                });
                let lines = lines.collect();
                out.put(&Lines { module, address, lines });
            }
        }
    }

    fn text(&mut self, text: String, out: &mut ChunkWriter<impl Write>) -> u32 {
        if text.is_empty() {
            return 0;
        }
        let next = self.0.len() as u32 + 1;
        *self.0.entry(text).or_insert_with_key(|text| {
            out.put(&Text { text: text.clone() });
            next
        })
    }
}

/// A recording in memory that lacks only the names of its native code, which are slow to read.
pub struct Unsymbolized {
    pub(super) out: ChunkWriter<Vec<u8>>,
    pub(super) names: Names,
    pub(super) requests: Vec<Request>,
    pub(super) end: End,
}

impl Unsymbolized {
    pub fn request_count(&self) -> u64 {
        self.requests.len() as u64
    }

    /// Leaves out the code and the lines that only annotating needs.
    pub fn without_code(mut self) -> Self {
        for request in &mut self.requests {
            if let Request::Keep { module, address, .. } = *request {
                *request = Request::Name { module, address };
            }
        }
        self
    }

    pub fn symbolize(mut self, symbol_reader: &mut SymbolReader) -> Result<Recording, ReadError> {
        for request in self.requests {
            symbol_reader.handle(request, &mut |answer| self.names.write(answer, &mut self.out));
        }
        symbol_reader.recycle();
        self.out.put(&self.end);
        Recording::from_bytes(self.out.finish()?)
    }
}
