//! Deciding which original function a place in a generated function belongs to.
//!
//! Mostly the generated function's start maps into the header of an original one, its *origin*, and so do its places.
//! A place that maps into another function's body was inlined by the bundler, and gets a frame of its own. A bundle's
//! top level, and the wrappers that tools make up, have no origin: each of their places goes to the function that it
//! maps into, or to the top level of that file.

use tickscope_text::file_name;

use super::decode::{Map, Mapping};
use super::original::Original;
use super::outline::Function;
use super::types::{GeneratedFunction, OriginalCall, Position};

/// The most that comes between a function's name and its start.
const MAX_HEADER_COLUMNS: u32 = " = async function* ".len() as u32;
/// How far to look back from an inlined constant for the code that uses it.
const MAX_STEPS_BACK: usize = 16;
/// A compiler can open a function with lines of its own, as TypeScript does for `async` in old JavaScript.
const MAX_LINES_AHEAD: u32 = 4;

/// A mapping that has a source.
#[derive(Clone, Copy)]
pub(super) struct Mapped<'a> {
    pub index: usize,
    pub mapping: &'a Mapping,
    pub file: &'a Original,
}

/// A method's name in the code, without the class that the runtime has put before it.
fn own_name<'a>(function: &GeneratedFunction<'a>) -> &'a str {
    function.name.rsplit(['.', ' ']).next().unwrap_or_default()
}

/// The indexes of the mappings that [`attribute`] needs: for the function's start, and for the place.
pub(super) fn indexes(map: &Map, function: &GeneratedFunction<'_>, place: Position) -> [Option<usize>; 2] {
    let generated = |index: &usize| map.mappings[*index].generated;
    let start = map.index_at(function.start).filter(|index| generated(index).line == function.start.line);
    // Mappings before the function are about other code. A place with none of its own takes the next, if that is near.
    let place = map.index_at(place).filter(|index| generated(index) >= function.start).or_else(|| {
        let next = map.index_at(place).map_or(0, |index| index + 1);
        (map.mappings.get(next)?.generated.line.saturating_sub(place.line) <= MAX_LINES_AHEAD).then_some(next)
    });
    [start.filter(|_| !function.is_top_level), place]
}

fn call(name: &str, file: &Original, first_line: u32, line: u32) -> OriginalCall {
    let name = match name {
        "" => format!("(anonymous {}:{first_line})", file_name(&file.path)),
        _ => name.into(),
    };
    OriginalCall { name, file: file.path.clone(), first_line, line }
}

impl Mapped<'_> {
    fn line(&self) -> u32 {
        self.mapping.original.line.saturating_add(1)
    }

    fn call_of(&self, function: &Function) -> OriginalCall {
        call(&function.name, self.file, function.start.line + 1, self.line())
    }

    fn running(&self) -> Option<&Function> {
        self.file.outline.as_ref()?.running_at(self.mapping.original)
    }

    fn top_level(&self) -> OriginalCall {
        call(&format!("(top level {})", file_name(&self.file.path)), self.file, 1, self.line())
    }
}

/// The original function that a generated one was made from.
struct Origin<'a> {
    start: Mapped<'a>,
    /// `None` if its file has no outline.
    function: Option<&'a Function>,
    /// At its first line.
    call: OriginalCall,
}

impl<'a> Origin<'a> {
    fn of(map: &Map, generated: &GeneratedFunction<'_>, start: Mapped<'a>) -> Option<Self> {
        let Some(outline) = &start.file.outline else {
            let distance = generated.start.column - start.mapping.generated.column;
            if distance > own_name(generated).len() as u32 + MAX_HEADER_COLUMNS {
                return None;
            }
            let name = name_in_map(map, generated, start.index).unwrap_or(generated.name);
            return Some(Self {
                start,
                function: None,
                call: call(name, start.file, start.line(), start.line()),
            });
        };
        if map.is_whole_line(start.index)
            && let Some(function) = outline.declared_on(start.mapping.original.line, own_name(generated))
        {
            return Some(Self { start, function: Some(function), call: start.call_of(function) });
        }
        let function = outline.declared_at(start.mapping.original)?;
        // esbuild maps its wrapper of a module to the module's first token, which can be a function's too.
        if outline.begins_with(function) && start.mapping.original == function.header {
            let next = map.mappings[start.index..].iter().find(|next| next.generated > generated.start)?;
            if next.source() != start.mapping.source()
                || !(function.start..=function.end).contains(&next.original)
            {
                return None;
            }
        }
        let mut call = start.call_of(function);
        call.line = call.first_line;
        // The runtime's own names for the parts of a class, such as `<static_initializer>`, say more.
        if function.is_class && own_name(generated).starts_with('<') {
            call.name = format!("{}.{}", call.name, own_name(generated));
        }
        Some(Self { start, function: Some(function), call })
    }

    fn has(&self, mapping: &Mapping) -> bool {
        mapping.source() == self.start.mapping.source()
            && self.function.is_none_or(|function| function.contains(mapping.original))
    }

    /// The line of the origin's last own code before a mapping, or 0.
    fn line_before(&self, map: &Map, index: usize) -> u32 {
        let earlier = &map.mappings[self.start.index.min(index)..index];
        let own = earlier.iter().rev().take(MAX_STEPS_BACK).find(|mapping| self.has(mapping));
        own.map_or(0, |mapping| mapping.original.line.saturating_add(1))
    }

    fn at(&self, line: u32) -> OriginalCall {
        OriginalCall { line, ..self.call.clone() }
    }
}

/// The original name of the identifier that names a function, for when the original text is not there.
fn name_in_map<'a>(map: &'a Map, function: &GeneratedFunction<'_>, start_index: usize) -> Option<&'a str> {
    let length = own_name(function).len() as u32;
    let mut next_column = function.start.column;
    let earlier =
        map.mappings[..=start_index].iter().rev().filter(|mapping| mapping.generated < function.start);
    for mapping in earlier.take(2) {
        let Position { line, column } = mapping.generated;
        if length == 0
            || line != function.start.line
            || !(length..=length + MAX_HEADER_COLUMNS).contains(&(next_column - column))
        {
            return None;
        }
        // Only `function` or `async` can come between the name and the start. Anything else is the name, unchanged.
        let is_keyword = ["async", "function", "async function"].iter().any(|word| {
            (word.len()..=word.len() + 2).contains(&((next_column - column) as usize))
                && next_column - column != length
        });
        if map.name(mapping).is_some() || !is_keyword {
            return map.name(mapping);
        }
        next_column = column;
    }
    None
}

/// The original calls at the generated position `at`, outermost first. It is empty for code that has no original.
/// `follows_function` says that `at` is the call in `function () { … }()`.
pub(super) fn attribute(
    map: &Map,
    generated: &GeneratedFunction<'_>,
    at: Position,
    follows_function: bool,
    [start, place]: [Option<Mapped<'_>>; 2],
) -> Vec<OriginalCall> {
    let origin = start.and_then(|start| Origin::of(map, generated, start));
    let Some(place) = place.filter(|place| place.mapping.generated <= at) else {
        let ahead = || place.and_then(|next| Some(next.call_of(next.running()?)));
        let entered = origin.map(|origin| origin.call).or_else(ahead);
        return Vec::from_iter(entered.map(|call| OriginalCall { line: call.first_line, ..call }));
    };
    // Minifiers give such a call no mapping, so the last one before it is inside the function that it calls.
    if follows_function && place.mapping.generated < at && place.running().is_some() {
        let around = || start.and_then(|start| Some(start.call_of(start.running()?)));
        let caller = origin.map(|origin| origin.call).or_else(around).unwrap_or_else(|| place.top_level());
        return vec![OriginalCall { line: 0, ..caller }];
    }
    let Some(origin) = origin else {
        return vec![match place.running() {
            Some(function) => place.call_of(function),
            None if place.file.outline.is_some() || generated.is_top_level => place.top_level(),
            None => call(generated.name, place.file, 0, place.line()),
        }];
    };
    if origin.has(place.mapping) {
        return vec![origin.at(place.line())];
    }
    let is_same_file = place.mapping.source() == origin.start.mapping.source();
    let encloses_origin =
        |function: &Function| is_same_file && function.contains(origin.start.mapping.original);
    let inlined = match place.running() {
        Some(function) if !encloses_origin(function) => place.call_of(function),
        None if place.file.outline.is_none() => {
            call(&format!("(inlined from {})", file_name(&place.file.path)), place.file, 0, place.line())
        }
        // A constant that was inlined, or a field's initializer that was moved into the constructor.
        _ if is_same_file => return vec![origin.at(place.line())],
        _ => return vec![origin.at(origin.line_before(map, place.index))],
    };
    // No map says where the call was.
    vec![origin.at(0), inlined]
}
