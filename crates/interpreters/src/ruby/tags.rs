//! Finding the native frames of `vm_exec`, with no symbol for it.
//!
//! Each call of it links a tag into a chain, from its own native frame. So do `rb_protect`, `rb_ensure` and others, but
//! only `vm_exec` sets the tag's return value to nil. The others leave there what was on the stack, which can be nil too.
//! So tags are grouped by the place that called `setjmp`, and `vm_exec` is the place with a tag for each entry frame.

use tickscope_reader::{Architecture, Fields, NativeStack};

use super::vm::Vm;

const MAX_TAGS: usize = 4096;
const MAX_SITES: usize = 8;

/// A tag that may be `vm_exec`'s.
pub struct Candidate {
    /// The index of the native frame that holds it.
    pub index: usize,
    /// The address that its `setjmp` saved, which libc scrambles.
    pub site: u64,
}

/// The candidates in a chain of tags, as far as the native walk got.
#[derive(Clone)]
pub struct Tags<'a> {
    vm: &'a Vm<'a>,
    native: NativeStack<'a>,
    next: u64,
    index: usize,
    remaining: usize,
}

impl<'a> Tags<'a> {
    pub fn new(vm: &'a Vm<'a>, native: NativeStack<'a>, innermost: u64) -> Self {
        Self { vm, native, next: innermost, index: 0, remaining: MAX_TAGS }
    }
}

impl Iterator for Tags<'_> {
    type Item = Candidate;

    fn next(&mut self) -> Option<Candidate> {
        let vm = self.vm;
        while self.next != 0 {
            self.remaining = self.remaining.checked_sub(1)?;
            let address = self.next;
            self.index = self.native.holding(self.index, address)?;
            let [thrown, return_value, _, mut site, sp, _, _, mut previous] = vm.words(address)?;
            // The compiler's own `setjmp` saves five words, of which the second is an address in the code. Builds with
            // control-flow protection, and most on aarch64, use libc's. On aarch64 its second word can be anything.
            let (site_offset, previous_offset, could_be_short) = match vm.thread.architecture() {
                Architecture::X86_64 => (72, 216, true),
                Architecture::Aarch64 => (104, 328, self.native.0.get(self.index)?.sp == sp),
            };
            if !(could_be_short && vm.code.contains(&site)) {
                site = vm.thread.u64_at(address, site_offset)?;
                previous = vm.thread.u64_at(address, previous_offset)?;
            }
            self.next = previous;
            if thrown == vm.offsets.undef && return_value == vm.offsets.nil {
                return Some(Candidate { index: self.index, site });
            }
        }
        None
    }
}

/// How the entry frames pair off with the tags.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Pairing {
    pub site: u64,
    /// A frame is pushed before `vm_exec` is called, so the innermost entry frames may have no tag yet.
    pub extra_entries: usize,
    /// And it is popped before `vm_exec` returns, so the innermost tags may have no frame left.
    pub extra_tags: usize,
}

/// How many candidates each site has, innermost site first.
pub struct Census {
    sites: [(u64, usize); MAX_SITES],
    is_complete: bool,
}

impl Census {
    pub fn take(mut tags: Tags<'_>) -> Self {
        let mut sites = [(0, 0_usize); MAX_SITES];
        for tag in &mut tags {
            if let Some((site, count)) =
                sites.iter_mut().find(|(site, count)| *site == tag.site || *count == 0)
            {
                *site = tag.site;
                *count = count.wrapping_add(1);
            }
        }
        Self { sites, is_complete: tags.next == 0 }
    }

    /// The likely pairing, for when the entry frames have not been counted.
    pub fn first_guess(&self) -> Pairing {
        let site = self.sites.iter().max_by_key(|(_, count)| count).map_or(0, |&(site, _)| site);
        Pairing { site, ..Pairing::default() }
    }

    /// Of two sites that fit equally well it takes the outer, which is nearly always just the caller of the other.
    pub fn pairing(&self, entries: usize) -> Pairing {
        if !self.is_complete {
            return self.first_guess();
        }
        let used = self.sites.iter().rev().filter(|(_, count)| *count != 0);
        let &(site, count) = used.min_by_key(|(_, count)| count.abs_diff(entries)).unwrap_or(&(0, 0));
        Pairing {
            site,
            extra_entries: entries.saturating_sub(count),
            extra_tags: count.saturating_sub(entries),
        }
    }
}
