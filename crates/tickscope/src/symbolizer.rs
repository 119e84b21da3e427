//! A [`Symbolizer`] names the frames of samples that were taken on demand.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use tickscope_format::records::INTERPRETED;
use tickscope_probe::modules;
use tickscope_symbols::{Answer, Locator, Request, SourceLine, SymbolReader, shown_path};
use tickscope_text::file_name;
use tickscope_wire::event::Load;

use crate::sampler::{Frame, Stack};
use crate::symbol::{CodeKind, Symbol};
use crate::time::Timestamp;
use crate::{environment, registry};

/// Each library that has been named holds a descriptor and its symbols. Once this many of them have been unloaded, the
/// symbolizer starts afresh.
const MAX_UNLOADED: usize = 32;

/// Names the frames of samples on demand. A symbolizer keeps the symbols that it has read, so use one for many samples.
///
/// Generated code is named as it was at the time of the sample, as long as it is among the last few thousand
/// pieces to be retired. A library has to be still loaded.
pub struct Symbolizer {
    reader: SymbolReader,
    locator: Locator,
    /// Each module's number, and the path to show for it.
    modules: FxHashMap<Load<Vec<u8>>, (u32, String)>,
    /// Each function's end and name, by its module and start.
    functions: BTreeMap<(u32, u64), (u64, String)>,
    /// The source lines of each address that has been named, by module and address, outermost first.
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
    /// Makes a symbolizer, which reads nothing until it is asked for a name.
    pub fn new() -> Self {
        let (locator, modules, functions, lines) = Default::default();
        Self { reader: environment::symbol_reader(), locator, modules, functions, lines }
    }

    /// Names all the frames of a stack, leaf first, including those of inlined functions.
    pub fn stack(&mut self, stack: &Stack<'_>) -> Vec<Symbol> {
        let mut symbols = Vec::new();
        // Where the guest frames begin that the next machine frame runs.
        let mut guests_from = None;
        for &frame in stack.frames() {
            let mut named = self.frame(frame, stack.time());
            if frame.raw().as_interpreted().is_some() {
                guests_from.get_or_insert(symbols.len());
            } else if let Some(index) = guests_from.take() {
                let helpers = self.count_helpers(frame, &named);
                symbols.splice(index..index, named.drain(..helpers));
            }
            symbols.extend(named);
        }
        symbols
    }

    /// How many of the functions at a machine frame, leaf first, were called by its guest frames: those that were not
    /// also there at one of its function's anchors.
    fn count_helpers(&mut self, frame: Frame, named: &[Symbol]) -> usize {
        if named.len() == 1 || !frame.raw().in_module() {
            return 0;
        }
        let anchors = registry::catalog().anchors();
        let shared = anchors.iter().filter_map(|&anchor| {
            let at_anchor = self.native(anchor)?;
            let pairs = named.iter().rev().zip(at_anchor.iter().rev());
            Some(pairs.take_while(|(here, there)| here.name == there.name).count())
        });
        shared.filter(|&shared| shared > 0).max().map_or(0, |shared| named.len() - shared)
    }

    /// Names a frame that was sampled at `time`: first any functions that are inlined there, and then the frame's own.
    /// The result is never empty.
    pub fn frame(&mut self, frame: Frame, time: Timestamp) -> Vec<Symbol> {
        if let Some((function, line)) = frame.raw().as_interpreted() {
            return vec![interpreted(function, line)];
        }
        let address = frame.raw().address();
        let nameless = |kind: CodeKind, word: &str| {
            vec![Symbol { name: format!("[{word} {address:#x}]"), ..Symbol::bare(kind, address) }]
        };
        let placed = registry::catalog().code_at(frame.raw(), time.as_nanos()).cloned();
        match placed {
            Some(placed) if placed.info.is_heap => nameless(CodeKind::Collected, "collected"),
            Some(placed) => {
                let is_collected = placed.ended.get().is_some_and(|&(_, collected)| collected);
                let kind = if is_collected { CodeKind::Collected } else { CodeKind::Guest };
                let calls = placed.info.calls_at(address - placed.addresses.start);
                Symbol { tier: placed.info.tier.clone(), ..Symbol::bare(kind, address) }
                    .at_calls(calls.into_iter())
            }
            None if frame.raw().in_module() => {
                self.native(address).unwrap_or_else(|| nameless(CodeKind::Unknown, "unknown"))
            }
            None => nameless(CodeKind::Unknown, "unknown"),
        }
    }

    /// Names an address in native code, if a loaded module has it.
    fn native(&mut self, in_memory: u64) -> Option<Vec<Symbol>> {
        let load = load_at(in_memory)?;
        if !self.modules.contains_key(&load) && self.modules.len().is_multiple_of(MAX_UNLOADED) {
            let unloaded = self.modules.keys().filter(|known| load_at(known.start).as_ref() != Some(known));
            if unloaded.count() >= MAX_UNLOADED {
                *self = Self::new();
            }
        }
        let next = self.modules.len() as u32;
        let (module, path) = self.modules.entry(load.clone()).or_insert_with(|| {
            let file = self.locator.locate(&load, std::process::id());
            let path = shown_path(&load, file.as_ref());
            if let Some(file) = file {
                self.reader.handle(Request::Open { module: next, file }, &mut |_| {});
            }
            (next, path)
        });
        let module = *module;
        let address = in_memory.wrapping_sub(load.bias);
        let lines = self.lines.entry((module, address)).or_insert_with(|| {
            let mut found = Vec::new();
            self.reader.handle(Request::Name { module, address }, &mut |answer| match answer {
                Answer::Symbol { addresses, name, .. } => {
                    self.functions.insert((module, addresses.start), (addresses.end, name));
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
        let symbol = Symbol { module: path.clone(), ..Symbol::bare(CodeKind::Native, in_memory) };
        Some(symbol.at_calls([outermost].into_iter().chain(inlined)))
    }
}

/// Names an interpreter's frame. Line 0 stands for the function's first line.
fn interpreted(function: u32, line: u32) -> Symbol {
    let definition = registry::catalog().definition(function.into()).cloned().unwrap_or_default();
    Symbol {
        name: definition.texts.first().cloned().unwrap_or_else(|| "[unnamed]".into()),
        tier: INTERPRETED.into(),
        file: definition.texts.get(1).cloned().unwrap_or_default(),
        line: if line == 0 { definition.line } else { line },
        ..Symbol::bare(CodeKind::Guest, 0)
    }
}

/// Describes the module that is now loaded at an address.
fn load_at(address: u64) -> Option<Load<Vec<u8>>> {
    let mut found = None;
    modules::describe(address, |Load { time_ns, start, end, bias, headers, build_id, path }| {
        let (build_id, path) = (build_id.to_vec(), path.to_vec());
        found = Some(Load { time_ns, start, end, bias, headers, build_id, path });
    });
    found
}
