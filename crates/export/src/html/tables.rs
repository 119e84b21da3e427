//! What the viewer knows of code and stacks. viewer/data.js says what each column means.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rustc_hash::FxHashMap;
use serde_json::{Map, Value, json};
use tickscope_analysis::diff::stable_name;
use tickscope_analysis::model::{Call, CodeKind, Profile, Row};
use tickscope_analysis::sources::Allowed;
use tickscope_analysis::tree::Paths;
use tickscope_text::inert;

use super::columns::{Columns, Table};
use super::listings::Places;

/// A page has this many lines on each side of a sampled one, and no others.
const CONTEXT_LINES: u32 = 12;
const MAX_LINE_CHARACTERS: usize = 300;
/// The kind of a marker, after those of code.
const MARK: i64 = 4;

/// Text 0 is the empty one.
pub(super) struct Texts {
    pub all: Vec<String>,
    numbers: FxHashMap<String, u32>,
}

impl Texts {
    pub fn number(&mut self, text: &str) -> u32 {
        if let Some(&number) = self.numbers.get(text) {
            return number;
        }
        self.all.push(inert(text).into_owned());
        *self.numbers.entry(text.into()).or_insert(self.all.len() as u32 - 1)
    }
}

#[derive(Clone, Copy)]
enum Frame<'a> {
    /// With its site, and whether it is inlined into the one before.
    Code(Call<'a>, u32, bool),
    Marker(&'static str),
}

pub(super) struct Tables<'a> {
    profile: &'a Profile<'a>,
    pub texts: Texts,
    frames: Vec<Frame<'a>>,
    /// Its keys are numbers of frames.
    paths: Paths,
    /// Each with its thread, the number of its tags here, and its path.
    rows: Vec<[u32; 3]>,
    pub row_numbers: FxHashMap<Row, u32>,
    /// The recording's numbers of the tags that are in use. Nothing that a filter dropped gets into the page.
    pub tags: Vec<u32>,
}

impl<'a> Tables<'a> {
    pub fn new(profile: &'a Profile<'a>) -> Self {
        let (mut frames, mut paths, mut rows, mut tags) =
            (Vec::new(), Paths::default(), Vec::new(), Vec::new());
        let (mut of_sites, mut of_markers) =
            (vec![None::<Range<u32>>; profile.sites.len()], FxHashMap::default());
        let (mut row_numbers, mut tag_numbers) = (FxHashMap::default(), FxHashMap::default());
        for (row, _) in &profile.rows {
            let top = profile.marker(row).map_or(0, |marker| {
                *of_markers.entry(marker).or_insert_with(|| {
                    frames.push(Frame::Marker(marker));
                    paths.child(0, frames.len() as u32 - 1)
                })
            });
            let path = paths.place(profile, top, row.node, |node| {
                let (site, first) = (profile.nodes[node as usize].site, frames.len() as u32);
                let new = || {
                    let calls = profile.location_of(node).calls.iter().enumerate();
                    frames.extend(calls.map(|(index, &call)| Frame::Code(call, site, index > 0)));
                    first..frames.len() as u32
                };
                of_sites[site as usize].get_or_insert_with(new).clone()
            });
            let own_tags = *tag_numbers.entry(row.tags).or_insert_with(|| {
                tags.push(row.tags);
                tags.len() as u32 - 1
            });
            row_numbers.entry(*row).or_insert_with(|| {
                rows.push([row.thread, own_tags, path]);
                rows.len() as u32 - 1
            });
        }
        let mut texts = Texts { all: Vec::new(), numbers: FxHashMap::default() };
        texts.number("");
        Self { profile, texts, frames, paths, rows, row_numbers, tags }
    }

    pub fn put(&mut self, places: &Places, columns: &mut Columns) {
        let (profile, texts) = (self.profile, &mut self.texts);
        let (mut functions, mut frames, mut numbers) =
            (Table::default(), Table::default(), FxHashMap::default());
        for &frame in &self.frames {
            let mut text = |text: &str| i64::from(texts.number(text));
            let next = numbers.len() as i64;
            frames.push(match frame {
                Frame::Marker(name) => {
                    numbers.insert(Err(name), next);
                    functions.push([text(name), text(name), 0, 0]);
                    [next, MARK, 0, 0, 0, 0, 0, -1, 0]
                }
                Frame::Code(call, site, is_inlined) => {
                    let number = *numbers.entry(Ok(call.function)).or_insert_with(|| {
                        let function = &profile.functions[call.function as usize];
                        let module =
                            if function.module.is_some() { profile.module_name(function) } else { "" };
                        functions.push([
                            text(&function.name),
                            text(&stable_name(&function.name)),
                            text(module),
                            text(function.file),
                        ]);
                        next
                    });
                    let region = &profile.regions[profile.sites[site as usize].region as usize];
                    let kind = match region.kind {
                        CodeKind::Guest => 0,
                        CodeKind::Collected => 1,
                        CodeKind::Native => 2,
                        CodeKind::Unknown => 3,
                    };
                    let is_runtimes_own = profile.functions[region.function as usize].is_runtimes_own();
                    let (listing, offset) = places
                        .get(&site)
                        .map_or((-1, 0), |&(listing, offset)| (listing.into(), offset as i64));
                    [
                        number,
                        kind,
                        text(region.tier),
                        text(call.file),
                        call.line.into(),
                        is_inlined.into(),
                        is_runtimes_own.into(),
                        listing,
                        offset,
                    ]
                }
            });
        }
        columns.add("functions", ["name", "stableName", "module", "file"], functions);
        columns.add(
            "frames",
            ["function", "kind", "tier", "file", "line", "isInlined", "isRuntimesOwn", "listing", "offset"],
            frames,
        );

        let numbers = Vec::from_iter(self.paths.ranks().into_iter().map(i64::from));
        let mut nodes = vec![[0, 0]; numbers.len()];
        for (&(parent, frame), &number) in self.paths.nodes.iter().zip(&numbers) {
            nodes[number as usize] = [numbers[parent as usize], frame.into()];
        }
        columns.add("nodes", ["parent", "frame"], Table::from_iter(nodes));
        let rows = self
            .rows
            .iter()
            .map(|&[thread, tags, path]| [thread.into(), tags.into(), numbers[path as usize]]);
        columns.add("rows", ["thread", "tags", "node"], rows.collect());
    }

    /// By the number of each file's name, its lines by their numbers or why it has none; and how many have lines.
    pub fn sources(&mut self, allowed: &Allowed) -> (Map<String, Value>, usize) {
        let mut sampled = BTreeMap::<&str, BTreeSet<u32>>::new();
        for frame in &self.frames {
            if let Frame::Code(Call { file, line: line @ 1.., .. }, ..) = *frame {
                sampled.entry(file).or_default().insert(line);
            }
        }
        let files = sampled.into_iter().map(|(file, sampled)| {
            let shown = allowed.read(file).map(|lines| {
                let near = sampled
                    .into_iter()
                    .flat_map(|line| line.saturating_sub(CONTEXT_LINES)..=line.saturating_add(CONTEXT_LINES));
                let texts = BTreeSet::from_iter(near)
                    .into_iter()
                    .filter_map(|line| Some((line, lines.get((line as usize).checked_sub(1)?)?)));
                Map::from_iter(texts.map(|(line, text)| {
                    (
                        line.to_string(),
                        json!(inert(&String::from_iter(text.chars().take(MAX_LINE_CHARACTERS)))),
                    )
                }))
            });
            (self.texts.number(file).to_string(), shown.map_or_else(Value::from, Value::from))
        });
        let files = Map::from_iter(files);
        let shown = files.values().filter(|lines| lines.is_object()).count();
        (files, shown)
    }
}
