//! This file ends an allocation's stack at the code that asked for the memory. It trims the *plumbing*, which is the
//! allocator's layers that only pass the request on.

use tickscope_text::file_name;

use super::code::{Call, Location, Node, Site, Ticks};
use super::profile::Profile;

/// How the names of such functions begin: ours, Rust's, C++'s and Go's.
const PLUMBING: [&str; 18] = [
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
    "runtime.mallocgc",
    "runtime.newobject",
    "runtime.newarray",
    "runtime.makeslice",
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

impl Profile<'_> {
    /// The node at which an allocation's stack is shown to end.
    pub fn without_plumbing(&mut self, leaf: u32) -> u32 {
        if let Some(&node) = self.trimmed_nodes.get(&leaf) {
            return node;
        }
        let node = self.trim_stack(leaf);
        self.trimmed_nodes.insert(leaf, node);
        node
    }

    /// A stack that is plumbing throughout stays whole.
    fn trim_stack(&mut self, leaf: u32) -> u32 {
        let mut node = leaf;
        while node != 0 {
            let Node { parent, site } = self.nodes[node as usize];
            match self.trim_site(site) {
                None => node = parent,
                Some(same) if same == site => return node,
                Some(site) => {
                    self.nodes.push(Node { parent, site });
                    return self.nodes.len() as u32 - 1;
                }
            }
        }
        leaf
    }

    /// A site that has plumbing inlined into it gets a copy without those calls.
    fn trim_site(&mut self, number: u32) -> Option<u32> {
        if let Some(&trimmed) = self.trimmed_sites.get(&number) {
            return trimmed;
        }
        let site = self.sites[number as usize];
        let location = &self.locations[site.location as usize];
        let passes_on =
            |call: &Call<'_>| is_plumbing(&self.functions[call.function as usize].name, call.file);
        let trimmed = match location.calls.iter().position(passes_on) {
            None => Some(number),
            Some(0) => None,
            Some(kept) => {
                self.locations.push(Location { calls: location.calls[..kept].to_vec(), ..*location });
                let location = self.locations.len() as u32 - 1;
                self.sites.push(Site { location, ticks: Ticks::default(), ..site });
                Some(self.sites.len() as u32 - 1)
            }
        };
        self.trimmed_sites.insert(number, trimmed);
        trimmed
    }
}
