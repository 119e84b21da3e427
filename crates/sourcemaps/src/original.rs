//! One of a map's sources: the path by which it is reported, its text, and the functions in it.

use std::path::Path;

use tickscope_format::records::MapProblem;
use url::Url;

use super::decode::Map;
use super::fit::Shape;
use super::outline::Outline;
use super::program::Program;
use super::types::Fault;
use super::urls::{local_paths, split_bundler_url};

/// A longer text is neither searched for functions nor recorded.
const MAX_TEXT_BYTES: usize = 16 << 20;
const SUFFIXES: [&str; 8] = ["cjs", "cts", "js", "jsx", "mjs", "mts", "ts", "tsx"];

pub(super) struct Original {
    pub path: String,
    /// `None` without its text, and for other languages.
    pub outline: Option<Outline>,
    /// The map's copy of the text, if the disk does not have the same. It is taken for the recording.
    pub text_to_record: Option<String>,
}

/// The files that a source's URL can mean, and what to call it if it is none of them.
fn candidates(base: Option<&Url>, start_folder: Option<&Path>, url: &str) -> (Vec<String>, String) {
    let mut paths = local_paths(base, url);
    if let Some(likeliest) = paths.first().cloned() {
        return (paths, likeliest);
    }
    let Some((prefix, path)) = split_bundler_url(url) else { return (paths, url.into()) };
    // A bundler's paths start from its project's folder, which the map does not name. Mostly the bundle is inside it.
    let map_path = base.filter(|base| base.scheme() == "file").and_then(|base| base.to_file_path().ok());
    let around_map = map_path.iter().flat_map(|path| path.ancestors().skip(1));
    for folder in around_map.chain(start_folder) {
        paths.extend(local_paths(Url::from_directory_path(folder).ok().as_ref(), &path));
    }
    (paths, format!("{prefix}/{path}"))
}

fn has_same_lines(one: &str, other: &str) -> bool {
    one.trim_start_matches('\u{feff}').lines().eq(other.trim_start_matches('\u{feff}').lines())
}

impl Original {
    /// `base` is what the map's URLs are relative to.
    pub fn find(
        map: &Map,
        source: usize,
        base: Option<&Url>,
        start_folder: Option<&Path>,
        program: &dyn Program,
    ) -> Result<Self, Fault> {
        let (mut paths, fallback) = candidates(base, start_folder, &map.sources[source].url);
        paths.retain(|path| program.has_file(path));
        let read = |path: &String| {
            let bytes = program.read_file(path, MAX_TEXT_BYTES).ok()?;
            Some(String::from_utf8_lossy(&bytes).into_owned())
        };
        let content = map.sources[source].content.as_ref();
        if let Some(content) = content.filter(|content| (1..=MAX_TEXT_BYTES).contains(&content.len())) {
            let same =
                paths.iter().find(|path| read(path).is_some_and(|text| has_same_lines(&text, content)));
            let path = same.or(paths.first()).cloned().unwrap_or(fallback);
            return Ok(Self {
                text_to_record: same.is_none().then(|| content.clone()),
                ..Self::new(path, content)
            });
        }
        let path = paths.into_iter().next().unwrap_or(fallback);
        let Some(text) = read(&path) else { return Ok(Self { path, outline: None, text_to_record: None }) };
        if !Shape::of(text.trim_start_matches('\u{feff}')).fits(map.positions_in(source)) {
            return Err(Fault::new(MapProblem::Stale, format!("{path} has changed since the build")));
        }
        Ok(Self::new(path, &text))
    }

    fn new(path: String, text: &str) -> Self {
        let is_javascript = path.rsplit_once('.').is_some_and(|(_, suffix)| SUFFIXES.contains(&suffix));
        let outline = is_javascript.then(|| Outline::of(text.trim_start_matches('\u{feff}')));
        Self { path, outline, text_to_record: None }
    }
}
