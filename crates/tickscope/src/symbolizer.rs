//! Names for frames.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use tickscope_analysis::model;
use tickscope_format::records::INTERPRETED;
use tickscope_probe::modules;
use tickscope_symbols::{Answer, Locator, Request, SourceLine, SymbolReader, shown_path};
use tickscope_text::file_name;
use tickscope_wire::event::Load;

use crate::runtime::registry;
use crate::{Frame, Stack, Timestamp};

/// Each library that has been named holds a descriptor and its symbols. When so many have been unloaded, all are let go.
const MAX_UNLOADED: usize = 32;

/// Where a frame's code came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CodeKind {
    /// It is generated or interpreted.
    Guest,
    /// It was generated, and has since been retired.
    Collected,
    /// It is in an executable or library.
    Native,
    /// Nothing has claimed its address.
    Unknown,
}

/// A frame with its names. Texts are empty, and numbers zero, where they are not known.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Symbol {
    /// The function. For code with no name, its kind and addresses.
    pub name: String,
    /// Where its code came from.
    pub kind: CodeKind,
    /// The tier of guest code, which is `interpreted` for an interpreter's frames.
    pub tier: String,
    /// The path of native code's executable or library.
    pub module: String,
    /// The source file.
    pub file: String,
    /// The line that was running or calling.
    pub line: u32,
    /// An address in the instruction that was running or calling.
    pub address: u64,
    /// Whether it is inlined into the next frame.
    pub is_inlined: bool,
}

impl Symbol {
    fn bare(name: String, kind: CodeKind, address: u64) -> Self {
        let [tier, module, file] = Default::default();
        Self { name, kind, tier, module, file, line: 0, address, is_inlined: false }
    }

    /// Itself at each of `calls`, which come outermost first, turned leaf first.
    fn at_calls<'a>(&self, calls: impl Iterator<Item = (&'a str, &'a str, u32)>) -> Vec<Self> {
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

    pub(crate) fn all_at(model: &model::Profile<'_>, node: u32) -> Vec<Self> {
        let (site, location) = (model.site_of(node), model.location_of(node));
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
        Self { tier: region.tier.into(), module, ..Self::bare(String::new(), kind, address) }.at_calls(calls)
    }
}

/// Gives names to samples on demand. It keeps the symbols that it has read, so keep it for many.
///
/// Generated code is named as it was at the time of the sample, as long as it is among the last few thousand
/// pieces to be retired. A library has to be still loaded.
pub struct Symbolizer {
    reader: SymbolReader,
    locator: Locator,
    /// Each one's number and the path to show.
    modules: FxHashMap<Load<Vec<u8>>, (u32, String)>,
    /// By module and start: the end and the name.
    functions: BTreeMap<(u32, u64), (u64, String)>,
    lines: FxHashMap<(u32, u64), Vec<SourceLine>>,
}

impl Default for Symbolizer {
    fn default() -> Self {
        Self::new()
    }
}

impl std::fmt::Debug for Symbolizer {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Symbolizer").finish_non_exhaustive()
    }
}

impl Symbolizer {
    /// It reads nothing until it is asked for a name.
    pub fn new() -> Self {
        let (locator, modules, functions, lines) = Default::default();
        Self { reader: crate::environment::symbol_reader(), locator, modules, functions, lines }
    }

    /// All a stack's frames, leaf first, with those of inlined functions among them.
    pub fn stack(&mut self, stack: &Stack<'_>) -> Vec<Symbol> {
        stack.frames().iter().flat_map(|&frame| self.frame(frame, stack.time())).collect()
    }

    /// The function of a frame that was sampled at `time`, after any that are inlined into it there. Never empty.
    pub fn frame(&mut self, frame: Frame, time: Timestamp) -> Vec<Symbol> {
        let (frame, address) = (frame.raw(), frame.address().unwrap_or(0));
        let nameless =
            |kind: CodeKind, word: &str| vec![Symbol::bare(format!("[{word} {address:#x}]"), kind, address)];
        if let Some((function, line)) = frame.as_interpreted() {
            let definition = registry::catalog().definition(function.into()).cloned().unwrap_or_default();
            let [name, file] = [0, 1].map(|index| definition.texts.get(index).cloned());
            let symbol = Symbol::bare(name.unwrap_or_else(|| "[unnamed]".into()), CodeKind::Guest, 0);
            let line = if line == 0 { definition.line } else { line };
            return vec![Symbol { tier: INTERPRETED.into(), file: file.unwrap_or_default(), line, ..symbol }];
        }
        let placed = registry::catalog().code_at(frame, time.as_nanos()).cloned();
        match placed {
            Some(placed) if placed.info.is_heap => nameless(CodeKind::Collected, "collected"),
            Some(placed) => {
                let is_collected = placed.ended.get().is_some_and(|&(_, collected)| collected);
                let symbol = Symbol::bare(
                    String::new(),
                    if is_collected { CodeKind::Collected } else { CodeKind::Guest },
                    address,
                );
                let calls = placed.info.calls_at(address - placed.addresses.start);
                Symbol { tier: placed.info.tier.clone(), ..symbol }.at_calls(calls.into_iter())
            }
            None => frame
                .in_module()
                .then(|| self.native(address))
                .flatten()
                .unwrap_or_else(|| nameless(CodeKind::Unknown, "unknown")),
        }
    }

    fn native(&mut self, in_memory: u64) -> Option<Vec<Symbol>> {
        let load = load_at(in_memory)?;
        if !self.modules.contains_key(&load) {
            let unloaded = self.modules.keys().filter(|known| load_at(known.start).as_ref() != Some(known));
            if self.modules.len().is_multiple_of(MAX_UNLOADED) && unloaded.count() >= MAX_UNLOADED {
                *self = Self::new();
            }
        }
        let next = self.modules.len() as u32;
        let (module, path) = self.modules.entry(load.clone()).or_insert_with(|| {
            let file = self.locator.locate(&load, std::process::id());
            let path = shown_path(&load, file.as_ref());
            file.into_iter()
                .for_each(|file| self.reader.handle(Request::Open { module: next, file }, &mut |_| {}));
            (next, path)
        });
        let (module, address) = (*module, in_memory.wrapping_sub(load.bias));
        let lines = self.lines.entry((module, address)).or_insert_with(|| {
            let mut found = Vec::new();
            self.reader.handle(Request::Name { module, address }, &mut |answer| match answer {
                Answer::Symbol { addresses, name, .. } => {
                    _ = self.functions.insert((module, addresses.start), (addresses.end, name))
                }
                Answer::Lines { lines, .. } => found = lines,
                Answer::Body { .. } => {}
            });
            found
        });
        let below = self.functions.range((module, 0)..=(module, address)).next_back();
        let name = below.filter(|(_, (end, _))| address < *end).map(|(_, (_, name))| name.clone());
        let name = name.unwrap_or_else(|| format!("[native {}+{address:#x}]", file_name(path)));
        let outermost = lines.first().map_or((&*name, "", 0), |at| (&*name, &*at.file, at.line));
        let inlined =
            lines.iter().skip(1).filter(|at| !at.name.is_empty()).map(|at| (&*at.name, &*at.file, at.line));
        let symbol =
            Symbol { module: path.clone(), ..Symbol::bare(String::new(), CodeKind::Native, in_memory) };
        Some(symbol.at_calls([outermost].into_iter().chain(inlined)))
    }
}

fn load_at(address: u64) -> Option<Load<Vec<u8>>> {
    let mut found = None;
    modules::describe(address, |Load { time_ns, start, end, bias, headers, build_id, path }| {
        let (build_id, path) = (build_id.to_vec(), path.to_vec());
        found = Some(Load { time_ns, start, end, bias, headers, build_id, path });
    });
    found
}
