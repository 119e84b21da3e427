//! The Go code in one file: its functions, and the lines at each of their instructions.

use std::ops::Range;

use tickscope_pclntab::{Function, MODULE_DATA_BYTES, Module, Property, Tables};
use tickscope_unwind::ProcessMemory;

use super::image::{Image, OpenImage};
use crate::file::ModuleFile;
use crate::lines::SourceLine;

/// An instance of a generic function has its types in its name, with all their fields.
const MAX_NAME_BYTES: usize = 4096;
const MAX_INLINING_DEPTH: usize = 128;

pub(crate) struct GoCode {
    image: Image,
    tables: Tables,
}

impl GoCode {
    pub fn of(file: &ModuleFile) -> Option<Self> {
        let elf = file.elf()?;
        let mut image = Image::new(elf);
        let module = Module::find(&OpenImage(&image, file), elf.variables())?;
        image.relocate(file, module.address..module.address.checked_add(MODULE_DATA_BYTES as u64)?);
        Some(Self { tables: Tables::read(&OpenImage(&image, file), module)?, image })
    }

    pub fn open<'a>(&'a self, file: &'a ModuleFile) -> OpenGoCode<'a> {
        OpenGoCode { image: OpenImage(&self.image, file), tables: &self.tables }
    }
}

pub(crate) struct OpenGoCode<'a> {
    image: OpenImage<'a>,
    tables: &'a Tables,
}

impl OpenGoCode<'_> {
    /// Whether a function of Go's is at this address, or the padding after one.
    pub fn covers(&self, address: u64) -> bool {
        self.go_function(address).is_some()
    }

    fn go_function(&self, address: u64) -> Option<Function<'_, OpenImage<'_>>> {
        Function::at(self.tables, &self.image, address).filter(Function::is_go)
    }

    /// The extent and the name of any function that the tables list. Only those of Go end before their padding.
    pub fn function_at(&self, address: u64) -> Option<(Range<u64>, String)> {
        let function = Function::at(self.tables, &self.image, address)?;
        let last_run = function.runs(Property::FrameBytes).last();
        let addresses = function.addresses.start..last_run.map_or(function.addresses.end, |(run, _)| run.end);
        let name = self.text_at(function.name())?;
        addresses.contains(&address).then_some((addresses, name))
    }

    /// The function at an address and those inlined there, outermost first.
    pub(super) fn lines_at(&self, mut address: u64) -> Option<Vec<SourceLine>> {
        let function = self.go_function(address)?;
        let mut lines = Vec::new();
        while lines.len() < MAX_INLINING_DEPTH {
            let file = self.text_at(function.file(function.value_at(Property::File, address)?)?)?;
            let line = function.value_at(Property::Line, address)?.try_into().ok()?;
            let Some(number @ 0..) = function.value_at(Property::InlinedCall, address) else {
                lines.push(SourceLine { name: String::new(), file, line });
                lines.reverse();
                return Some(lines);
            };
            let call = function.inlined_call(number)?;
            lines.push(SourceLine { name: self.text_at(call.name)?, file, line });
            address = call.site;
        }
        None
    }

    /// The addresses in the function at which its line, file or inlined call changes.
    pub(super) fn row_starts(&self, address: u64) -> Vec<u64> {
        let Some(function) = self.go_function(address) else { return Vec::new() };
        let runs =
            [Property::Line, Property::File, Property::InlinedCall].map(|property| function.runs(property));
        let mut starts = Vec::from_iter(runs.into_iter().flatten().map(|(run, _)| run.start));
        starts.sort_unstable();
        starts.dedup();
        starts
    }

    fn text_at(&self, address: u64) -> Option<String> {
        let mut bytes = [0; MAX_NAME_BYTES];
        let mut length = 0;
        for piece in bytes.chunks_mut(128) {
            let read = self.image.read(address.checked_add(length as u64)?, piece);
            let end = memchr::memchr(0, &piece[..read]).unwrap_or(read);
            length += end;
            if end < piece.len() {
                break;
            }
        }
        (length > 0).then(|| String::from_utf8_lossy(&bytes[..length]).into_owned())
    }
}
