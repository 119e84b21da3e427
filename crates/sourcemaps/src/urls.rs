//! Turning the URLs in scripts and maps into paths, without looking at the disk.

use std::path::Path;

use percent_encoding::percent_decode_str;
use url::Url;

/// What the URLs in a script are relative to. A script whose name is no path and no URL counts as in `folder`.
pub(super) fn of_script(name: &str, folder: Option<&Path>) -> Option<Url> {
    if name.contains("://") {
        return Url::parse(name).ok();
    }
    Url::from_file_path(folder.unwrap_or("/".as_ref()).join(name)).ok()
}

/// The paths that a URL can mean, likeliest first. It has none if it is no local file's.
///
/// The standard asks for percent-encoding, but many tools write paths as they are, so both readings are given.
pub(super) fn local_paths(base: Option<&Url>, url: &str) -> Vec<String> {
    let literal = url.replace('%', "%25").replace('#', "%23").replace('?', "%3F");
    let mut paths = Vec::new();
    for reading in [url, &literal] {
        if let Ok(url) = Url::options().base_url(base).parse(reading)
            && url.scheme() == "file"
            && let Ok(path) = url.to_file_path()
        {
            paths.push(path.to_string_lossy().into_owned());
        }
    }
    paths.dedup();
    paths
}

/// Takes a URL like `webpack://app/./src/a.ts?1f2e` apart into `webpack://app` and `src/a.ts`. These are not always
/// valid URLs, because a package's name, such as `@team/app`, stands in place of the host.
pub(super) fn split_bundler_url(url: &str) -> Option<(&str, String)> {
    let host = url.find("://")? + "://".len();
    let url = url.split('?').next()?;
    let slash = host + ["/./", "/../", "/"].iter().find_map(|start| url.get(host..)?.find(start))?;
    let path = url[slash + 1..].trim_start_matches("./");
    Some((&url[..slash], percent_decode_str(path).decode_utf8_lossy().into_owned()))
}
