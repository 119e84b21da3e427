//! Makes the viewer's tables of functions, frames, stacks and rows. viewer/src/model/data.js describes them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rustc_hash::FxHashMap;
use tickscope_analysis::diff::Matching;
use tickscope_analysis::model::{Call, CodeKind, Profile, Row};
use tickscope_analysis::tree::Paths;

use super::columns::{Columns, Table};
use super::listings::Places;
use super::texts::Texts;

/// The kind of a marker, after those of code.
const MARK: i64 = 4;

#[derive(Clone, Copy)]
enum Frame<'a> {
    /// An inlined call is inlined into the frame before it.
    Code {
        call: Call<'a>,
        site: u32,
        is_inlined: bool,
    },
    Marker(&'static str),
}

/// A marker has a row in the table of functions too.
#[derive(PartialEq, Eq, Hash)]
enum FunctionKey {
    Code(u32),
    Marker(&'static str),
}

pub(super) struct Tables<'a> {
    profile: &'a Profile<'a>,
    pub texts: Texts,
    frames: Vec<Frame<'a>>,
    /// The tree of stacks, whose keys are numbers of frames.
    paths: Paths,
    /// Each row's thread, the number of its tags here, its path, its path with the runtime's machinery folded, and what it
    /// waited in.
    rows: Vec<[u32; 5]>,
    pub row_numbers: FxHashMap<Row, u32>,
    /// The recording's numbers of the tags that are in use. Nothing that a filter dropped gets into the page.
    pub tags: Vec<u32>,
}

impl<'a> Tables<'a> {
    pub fn new(profile: &'a Profile<'a>) -> Self {
        let mut frames = Vec::new();
        let mut paths = Paths::default();
        let mut frames_of_sites = vec![None::<Range<u32>>; profile.sites.len()];
        let mut paths_of_markers = FxHashMap::default();
        let (mut rows, mut row_numbers) = (Vec::new(), FxHashMap::default());
        let (mut tags, mut tag_numbers) = (Vec::new(), FxHashMap::default());
        for (row, _) in &profile.rows {
            let top = profile.marker(row).map_or(0, |marker| {
                *paths_of_markers.entry(marker).or_insert_with(|| {
                    frames.push(Frame::Marker(marker));
                    paths.child(0, frames.len() as u32 - 1)
                })
            });
            let mut frames_of = |node: u32| {
                let site = profile.nodes[node as usize].site;
                let first = frames.len() as u32;
                let new = || {
                    let calls = profile.location_of(node).calls.iter().enumerate();
                    frames.extend(calls.map(|(index, &call)| Frame::Code {
                        call,
                        site,
                        is_inlined: index > 0,
                    }));
                    first..frames.len() as u32
                };
                frames_of_sites[site as usize].get_or_insert_with(new).clone()
            };
            let [path, folded_path] = [row.node, profile.folded_leaf(row.node)]
                .map(|leaf| paths.place(profile, top, leaf, &mut frames_of));
            let own_tags = *tag_numbers.entry(row.tags).or_insert_with(|| {
                tags.push(row.tags);
                tags.len() as u32 - 1
            });
            row_numbers.entry(*row).or_insert_with(|| {
                rows.push([row.thread, own_tags, path, folded_path, row.wait as u32]);
                rows.len() as u32 - 1
            });
        }
        Self { profile, texts: Texts::new(), frames, paths, rows, row_numbers, tags }
    }

    pub fn can_fold(&self) -> bool {
        self.rows.iter().any(|&[_, _, path, folded_path, _]| path != folded_path)
    }

    pub fn add_columns(&mut self, places: &Places, matching: Option<&Matching>, columns: &mut Columns) {
        let profile = self.profile;
        let (mut functions, mut frames) = (Table::default(), Table::default());
        let mut function_numbers = FxHashMap::default();
        for &frame in &self.frames {
            let mut text = |text: &str| i64::from(self.texts.number(text));
            let next = function_numbers.len() as i64;
            frames.push(match frame {
                Frame::Marker(name) => {
                    function_numbers.insert(FunctionKey::Marker(name), next);
                    functions.push([text(name), text(name), 0, 0]);
                    [next, MARK, 0, 0, 0, 0, 0, -1, 0]
                }
                Frame::Code { call, site, is_inlined } => {
                    let number =
                        *function_numbers.entry(FunctionKey::Code(call.function)).or_insert_with(|| {
                            let function = &profile.functions[call.function as usize];
                            let module =
                                if function.module.is_some() { profile.module_name(function) } else { "" };
                            functions.push([
                                text(&function.name),
                                matching.map_or(0, |matching| text(&matching.name_of(&function.name))),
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
                    let is_runtime_code = profile.is_runtime_code(profile.sites[site as usize].region);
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
                        is_runtime_code.into(),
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

        // The viewer needs the nodes in preorder.
        let numbers = Vec::from_iter(self.paths.ranks().into_iter().map(i64::from));
        let mut nodes = vec![[0, 0]; numbers.len()];
        for (&(parent, frame), &number) in self.paths.nodes.iter().zip(&numbers) {
            nodes[number as usize] = [numbers[parent as usize], frame.into()];
        }
        columns.add("nodes", ["parent", "frame"], Table::from_iter(nodes));
        let rows = self.rows.iter().map(|&[thread, tags, path, folded_path, wait]| {
            [thread.into(), tags.into(), numbers[path as usize], numbers[folded_path as usize], wait.into()]
        });
        columns.add("rows", ["thread", "tags", "node", "foldedNode", "wait"], rows.collect());
    }

    /// The sampled lines of each source file.
    pub fn sampled_lines(&self) -> BTreeMap<&'a str, BTreeSet<u32>> {
        let mut sampled = BTreeMap::<&str, BTreeSet<u32>>::new();
        for frame in &self.frames {
            if let Frame::Code { call: Call { file, line: line @ 1.., .. }, .. } = *frame {
                sampled.entry(file).or_default().insert(line);
            }
        }
        sampled
    }
}
