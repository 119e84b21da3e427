//! A [`Symbol`] is a frame with its names. Both profiles and the symbolizer return them.

use tickscope_analysis::model;

/// Where a frame's code came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CodeKind {
    /// The code is generated or interpreted.
    Guest,
    /// The code was generated, and has since been retired.
    Collected,
    /// The code is in an executable or library.
    Native,
    /// No module and no registered code has the address.
    Unknown,
}

/// A frame with its names. Texts are empty, and numbers zero, where they are not known.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Symbol {
    /// The function's name. For code with no name, this gives its kind and addresses.
    pub name: String,
    /// Where the frame's code came from.
    pub kind: CodeKind,
    /// The tier of guest code, which is `interpreted` for an interpreter's frames.
    pub tier: String,
    /// The path of the executable or library, for native code.
    pub module: String,
    /// The source file.
    pub file: String,
    /// The line that was running or calling.
    pub line: u32,
    /// An address in the instruction that was running or calling.
    pub address: u64,
    /// Whether this function is inlined into the next frame.
    pub is_inlined: bool,
}

impl Symbol {
    /// Makes a symbol with no texts.
    pub(crate) fn bare(kind: CodeKind, address: u64) -> Self {
        let [name, tier, module, file] = Default::default();
        Self { name, kind, tier, module, file, line: 0, address, is_inlined: false }
    }

    /// Makes a copy of this symbol for each name, file and line. `calls` is outermost first, and the result is leaf
    /// first.
    pub(crate) fn at_calls<'a>(&self, calls: impl Iterator<Item = (&'a str, &'a str, u32)>) -> Vec<Self> {
        let at = |(index, (name, file, line)): (usize, (&str, &str, u32))| Self {
            name: name.into(),
            file: file.into(),
            line,
            is_inlined: index > 0,
            ..self.clone()
        };
        let mut symbols: Vec<Self> = calls.enumerate().map(at).collect();
        symbols.reverse();
        symbols
    }

    /// Returns the symbols of one node of a profile's stacks, leaf first.
    pub(crate) fn all_at(model: &model::Profile<'_>, node: u32) -> Vec<Self> {
        let site = model.site_of(node);
        let location = model.location_of(node);
        let region = &model.regions[site.region as usize];
        let kind = match region.kind {
            model::CodeKind::Guest => CodeKind::Guest,
            model::CodeKind::Collected => CodeKind::Collected,
            model::CodeKind::Native => CodeKind::Native,
            model::CodeKind::Unknown => CodeKind::Unknown,
        };
        let module = location
            .module
            .map(|module| model.contents.modules[module as usize].path.clone())
            .unwrap_or_default();
        let address = if region.addresses.is_empty() { 0 } else { site.address };
        let calls = location
            .calls
            .iter()
            .map(|call| (&*model.functions[call.function as usize].name, call.file, call.line));
        Self { tier: region.tier.into(), module, ..Self::bare(kind, address) }.at_calls(calls)
    }
}
