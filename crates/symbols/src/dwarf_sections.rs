//! The sections of DWARF that lines and inlined calls are read from.

use std::convert::Infallible;

use gimli::SectionId;

use crate::section::Bytes;

/// These sections are of no use for lines.
const UNUSED: [SectionId; 6] = [
    SectionId::DebugLoc,
    SectionId::DebugLocLists,
    SectionId::DebugMacinfo,
    SectionId::DebugMacro,
    SectionId::DebugNames,
    SectionId::DebugTypes,
];

pub(super) struct Sections {
    list: Vec<(SectionId, Bytes)>,
    empty: Bytes,
}

impl Sections {
    /// `find` gives the contents of a section.
    pub fn new(find: impl Fn(SectionId) -> Option<Bytes>) -> Self {
        let mut list = Vec::new();
        // This is how gimli lists the sections that it reads.
        let Ok(_) = gimli::DwarfSections::load(|id| {
            if !UNUSED.contains(&id) {
                list.extend(find(id).map(|bytes| (id, bytes)));
            }
            Ok::<_, Infallible>(())
        });
        Self { list, empty: Bytes::default() }
    }

    /// A section that is unused or missing is empty.
    pub fn get(&self, id: SectionId) -> &Bytes {
        self.list.iter().find(|(other, _)| *other == id).map_or(&self.empty, |(_, bytes)| bytes)
    }

    pub fn all(&self) -> gimli::Dwarf<Bytes> {
        let Ok(dwarf) = gimli::Dwarf::load(|id| Ok::<_, Infallible>(self.get(id).clone()));
        dwarf
    }

    /// The sections as they would be if they had only these units, or none.
    pub fn with_units(&self, units: Option<Bytes>) -> gimli::Dwarf<Bytes> {
        let mut dwarf = self.all();
        dwarf.debug_info = units.unwrap_or_else(|| self.empty.clone()).into();
        dwarf.debug_aranges = self.empty.clone().into();
        dwarf
    }
}
