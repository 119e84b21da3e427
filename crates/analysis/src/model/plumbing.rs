//! Ending an allocation's stack at the code that asked for the memory, and not in the layers that only pass the request on.

use rustc_hash::FxHashMap;
use tickscope_text::file_name;

use super::{Location, Node, Profile, Site, Ticks};

/// How their names begin: ours, Rust's and C++'s.
const PLUMBING: [&str; 14] = [
    "tickscope::allocator::",
    "tickscope::runtime::heap::",
    "tickscope_probe::",
    "__rust_alloc",
    "__rust_realloc",
    "__rustc::",
    "alloc::alloc::",
    "alloc::raw_vec::",
    "std::sys::alloc::",
    "operator new",
    "std::__new_allocator<",
    "__gnu_cxx::new_allocator<",
    "std::allocator<",
    "std::allocator_traits<",
];

/// Debug information that has only line tables names an inlined function without its path. Its file then tells.
fn is_plumbing(name: &str, file: &str) -> bool {
    let is_ours = ["/src/allocator.rs", "/src/runtime/heap.rs"]
        .iter()
        .filter_map(|end| file.strip_suffix(end))
        .any(|folder| file_name(folder).starts_with("tickscope"));
    is_ours
        || ["library/alloc/src/alloc.rs", "library/alloc/src/raw_vec"].iter().any(|part| file.contains(part))
        || PLUMBING.iter().any(|start| name.trim_start_matches('<').starts_with(start))
}

#[derive(Default)]
pub(super) struct Trimmer {
    nodes: FxHashMap<u32, u32>,
    /// `None` for a site that is plumbing throughout.
    sites: FxHashMap<u32, Option<u32>>,
}

impl Profile<'_> {
    /// The node at which an allocation's stack is shown to end.
    pub fn without_plumbing(&mut self, leaf: u32) -> u32 {
        let mut trimmer = std::mem::take(&mut self.trimmer);
        let node = trimmer.trim(self, leaf);
        self.trimmer = trimmer;
        node
    }
}

impl Trimmer {
    /// Only for a leaf that has been trimmed before.
    pub fn trimmed(&self, leaf: u32) -> Option<u32> {
        self.nodes.get(&leaf).copied()
    }

    fn trim(&mut self, profile: &mut Profile<'_>, leaf: u32) -> u32 {
        *self.nodes.entry(leaf).or_insert_with(|| {
            let mut node = leaf;
            while node != 0 {
                let Node { parent, site } = profile.nodes[node as usize];
                match *self.sites.entry(site).or_insert_with(|| trim_site(profile, site)) {
                    None => node = parent,
                    Some(same) if same == site => return node,
                    Some(site) => {
                        profile.nodes.push(Node { parent, site });
                        return profile.nodes.len() as u32 - 1;
                    }
                }
            }
            leaf
        })
    }
}

fn trim_site(profile: &mut Profile<'_>, number: u32) -> Option<u32> {
    let site = profile.sites[number as usize];
    let location = &profile.locations[site.location as usize];
    match location
        .calls
        .iter()
        .position(|call| is_plumbing(&profile.functions[call.function as usize].name, call.file))
    {
        None => Some(number),
        Some(0) => None,
        Some(kept) => {
            profile.locations.push(Location { calls: location.calls[..kept].to_vec(), ..*location });
            profile.sites.push(Site {
                location: profile.locations.len() as u32 - 1,
                ticks: Ticks::default(),
                ..site
            });
            Some(profile.sites.len() as u32 - 1)
        }
    }
}
