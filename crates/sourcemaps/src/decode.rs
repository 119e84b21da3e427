//! Parsing a source map, or an index of them, into one list of mappings in the order of the generated code.

use std::ops::Range;

use sourcemap::{DecodedMap, SourceMap};
use tickscope_format::records::MapProblem;

use super::types::{Fault, Position};

/// It bounds the memory that parsing takes. A minified bundle has about one mapping for every four of its bytes.
const MAX_MAPPINGS: usize = 16 << 20;
/// The crate's id for no source and no name.
const NONE: u32 = u32::MAX;

/// Says where the generated code from one position up to the next mapping came from.
#[derive(Clone, Copy)]
pub(super) struct Mapping {
    pub generated: Position,
    pub original: Position,
    source: u32,
    name: u32,
}

impl Mapping {
    /// An index into the map's sources. Code that a tool made up has none.
    pub fn source(&self) -> Option<usize> {
        (self.source != NONE).then_some(self.source as usize)
    }
}

pub(super) struct Source {
    /// With the map's `sourceRoot`.
    pub url: String,
    pub content: Option<String>,
    /// The indexes of its mappings are within these.
    mappings: Range<usize>,
}

pub(super) struct Map {
    pub mappings: Vec<Mapping>,
    pub sources: Vec<Source>,
    names: Vec<String>,
}

fn malformed(why: impl ToString) -> Fault {
    Fault::new(MapProblem::Malformed, why.to_string())
}

fn decode(bytes: &[u8]) -> Result<SourceMap, Fault> {
    if bytes.iter().filter(|&&byte| byte == b',' || byte == b';').count() > MAX_MAPPINGS {
        let detail = format!("past the limit of {} mappings", tickscope_text::count(MAX_MAPPINGS as u64));
        return Err(Fault::new(MapProblem::TooLarge, detail));
    }
    let text = String::from_utf8_lossy(bytes);
    let json = text.trim_start_matches('\u{feff}').as_bytes();
    let map = match sourcemap::decode_slice(json).map_err(malformed)? {
        DecodedMap::Regular(map) => map,
        DecodedMap::Index(index) => index.flatten().map_err(malformed)?,
        DecodedMap::Hermes(map) => SourceMap::clone(&map),
    };
    // Any JSON object decodes.
    if map.get_token_count() == 0 && !sourcemap::is_sourcemap_slice(json) {
        return Err(malformed("it has no mappings"));
    }
    Ok(map)
}

impl Map {
    pub fn parse(bytes: &[u8]) -> Result<Self, Fault> {
        let map = decode(bytes)?;
        let mut sources = Vec::new();
        for (id, url) in (0..).zip(map.sources()) {
            let content = map.get_source_contents(id).map(String::from);
            sources.push(Source { url: url.into(), content, mappings: 0..0 });
        }
        let mut mappings = Vec::with_capacity(map.get_token_count() as usize);
        for (index, token) in map.tokens().map(|token| token.get_raw_token()).enumerate() {
            let mut source = NONE;
            if let Some(Source { url, mappings, .. }) = sources.get_mut(token.src_id as usize)
                && !url.is_empty()
            {
                source = token.src_id;
                *mappings = if mappings.end == 0 { index } else { mappings.start }..index + 1;
            }
            mappings.push(Mapping {
                generated: Position { line: token.dst_line, column: token.dst_col },
                original: Position { line: token.src_line, column: token.src_col },
                source,
                name: token.name_id,
            });
        }
        Ok(Self { mappings, sources, names: map.names().map(String::from).collect() })
    }

    /// The positions in one source that mappings lead to.
    pub fn positions_in(&self, source: usize) -> impl Iterator<Item = Position> {
        let mappings = self.mappings[self.sources[source].mappings.clone()].iter();
        mappings.filter(move |mapping| mapping.source() == Some(source)).map(|mapping| mapping.original)
    }

    /// The index of the last mapping at or before a generated position.
    pub fn index_at(&self, position: Position) -> Option<usize> {
        self.mappings.partition_point(|mapping| mapping.generated <= position).checked_sub(1)
    }

    /// Whether a mapping stands for a whole line, as all do in webpack's cheap maps.
    pub fn is_whole_line(&self, index: usize) -> bool {
        let Mapping { generated, original, .. } = self.mappings[index];
        let is_alone = self.mappings.get(index + 1).is_none_or(|next| next.generated.line > generated.line);
        generated.column == 0 && original.column == 0 && is_alone
    }

    /// The original name of the identifier that a mapping is for.
    pub fn name(&self, mapping: &Mapping) -> Option<&str> {
        self.names.get(mapping.name as usize).map(String::as_str)
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        let of_source = |source: &Source| source.url.len() + source.content.as_ref().map_or(0, String::len);
        size_of_val(&self.mappings[..])
            + size_of_val(&self.sources[..])
            + size_of_val(&self.names[..])
            + self.sources.iter().map(of_source).sum::<usize>()
            + self.names.iter().map(String::len).sum::<usize>()
    }
}
