//! Dividing a process's resident set among its owners.
//!
//! The kernel gives the resident bytes of each of its areas. An area is cut where its owners change, and only one with several
//! owners needs a look at its pages. glibc maps memory unseen by the agent, so its stacks and chunks are known by their shape.

use std::ops::Range;
use std::sync::Arc;

use tickscope_format::records::Resident;
use tickscope_guests::Fields;
use tickscope_os::outside::Task;
use tickscope_os::own_cpu_ns;
use tickscope_os::process::RemoteMemory;
use tickscope_os::resident::{Area, PageMap, areas};
use tickscope_probe::sys;
use tickscope_wire::event::Owner;

/// The heap of each further arena of glibc's is aligned to this.
const ARENA_HEAP_BYTES: u64 = 64 << 20;
/// The flags in the size of a chunk that has a mapping to itself.
const IS_MMAPPED: u64 = 2;
const CHUNK_FLAGS: u64 = 7;
/// What lies between glibc's mappings is mostly a little of the loader's or ours. So the search for the next is short.
const SEARCHED_BYTES: u64 = 2 << 20;
const SEARCHED_PAGES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Part {
    Managed,
    Malloc,
    Anonymous,
    Stacks,
    Files,
    Remainder,
}

pub struct Question {
    pub pid: u32,
    pub memory: Arc<RemoteMemory>,
    pub has_agent: bool,
    /// In order of address.
    pub owners: Vec<(Range<u64>, Owner)>,
}

pub struct Reading {
    pub resident: Resident,
    /// All that was mapped.
    pub listed: Vec<Range<u64>>,
    pub cost_ns: u64,
}

/// The part of an area that its name alone settles.
fn part_by_name(name: &str) -> Option<Part> {
    let begins = |starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
    Some(match name {
        "" | "[heap]" => return None,
        _ if begins(&["[anon:"]) => return None,
        "[stack]" => Part::Stacks,
        _ if begins(&["/memfd:tickscope"]) => Part::Remainder,
        // ZGC keeps its heap in such a file.
        _ if begins(&["/memfd:java_heap"]) => Part::Managed,
        _ if begins(&["/memfd:", "/dev/zero", "/anon_hugepage", "/SYSV", "[anon_shmem:"]) => Part::Anonymous,
        _ if begins(&["/"]) => Part::Files,
        _ => Part::Remainder,
    })
}

struct Divider<'a> {
    question: &'a Question,
    pages: PageMap,
    /// For each thread, an address in its descriptor, which is at the top of its stack. They are in order.
    stack_tops: Vec<u64>,
}

impl Question {
    pub fn read(&self) -> Option<Reading> {
        let (time_ns, began_cpu_ns) = (sys::now_ns(), own_cpu_ns()?);
        let areas = areas(self.pid)?;
        let others = Task::all_of(self.pid).into_iter().filter(|task| task.tid != self.pid);
        let mut stack_tops = Vec::from_iter(others.filter_map(Task::robust_list));
        stack_tops.sort_unstable();
        let divider = Divider { question: self, pages: PageMap::open(self.pid)?, stack_tops };
        let mut resident = Resident { time_ns, ..Resident::default() };
        for area in areas.iter().filter(|area| area.resident_bytes > 0) {
            resident.total += area.resident_bytes;
            for (part, bytes) in divider.divide(area) {
                match part {
                    Part::Managed => resident.managed += bytes,
                    Part::Malloc => resident.malloc += bytes,
                    Part::Anonymous => resident.anonymous += bytes,
                    Part::Stacks => resident.stacks += bytes,
                    Part::Files => resident.files += bytes,
                    Part::Remainder => {}
                }
            }
        }
        let listed = areas.into_iter().map(|area| area.addresses).collect();
        let cost_ns = own_cpu_ns()? - began_cpu_ns;
        // A process that has ended or begun another program meanwhile has given a list that is cut short, or is not its own.
        (!self.memory.is_gone()).then_some(Reading { resident, listed, cost_ns })
    }
}

impl Divider<'_> {
    /// The bytes add up to the area's.
    fn divide(&self, area: &Area) -> Vec<(Part, u64)> {
        if let Some(part) = part_by_name(&area.name) {
            return vec![(part, area.resident_bytes)];
        }
        let cuts = self.cut(area);
        let length_of = |part| -> u64 {
            cuts.iter().filter(|(other, _)| *other == part).map(|(_, range)| range.end - range.start).sum()
        };
        // The pages of the part with the most addresses are not looked at: it gets what the others leave.
        let widest = [Part::Managed, Part::Malloc, Part::Anonymous, Part::Stacks]
            .into_iter()
            .max_by_key(|&part| length_of(part));
        let (mut parts, mut left) = (Vec::new(), area.resident_bytes);
        for (part, range) in cuts.iter().filter(|(part, _)| Some(*part) != widest) {
            let bytes = (self.pages.present(range.clone(), area.page_bytes).count() as u64 * area.page_bytes)
                .min(left);
            left -= bytes;
            parts.push((*part, bytes));
        }
        parts.extend(widest.map(|part| (part, left)));
        parts
    }

    fn cut(&self, area: &Area) -> Vec<(Part, Range<u64>)> {
        let (owners, Range { mut start, end }) = (&self.question.owners, area.addresses.clone());
        let mut cuts = Vec::new();
        // A stack has its guard below it, and so begins an area.
        let top = self.stack_tops.get(self.stack_tops.partition_point(|&top| top < start));
        let first = owners.partition_point(|(range, _)| range.end <= start);
        let mut owned = owners[first..].iter().take_while(|(range, _)| range.start < end).peekable();
        if let Some(&top) = top.filter(|&&top| top < end && area.name != "[heap]")
            && owned.peek().is_none_or(|(range, _)| range.start > top)
        {
            let stack_end = (top + 1).next_multiple_of(area.page_bytes);
            cuts.push((Part::Stacks, start..stack_end));
            start = stack_end;
        }
        for (range, owner) in owned {
            self.cut_unseen(area, start..range.start, &mut cuts);
            let part = match owner {
                Owner::Program => Part::Anonymous,
                Owner::Allocator => Part::Malloc,
                Owner::Runtime => Part::Managed,
            };
            cuts.push((part, range.start.max(start)..range.end.min(end)));
            start = range.end;
        }
        self.cut_unseen(area, start..end, &mut cuts);
        cuts
    }

    /// Cuts up pages that no hook saw mapped.
    fn cut_unseen(&self, area: &Area, range: Range<u64>, cuts: &mut Vec<(Part, Range<u64>)>) {
        if !self.question.has_agent || area.name == "[heap]" {
            let part = if self.question.has_agent { Part::Malloc } else { Part::Managed };
            return cuts.extend(Some((part, range)).filter(|(_, range)| !range.is_empty()));
        }
        let mut start = range.start;
        while start < range.end {
            // Reading a page that is absent would bring it in.
            let near = start..range.end.min(start + SEARCHED_BYTES);
            let mut pages = self.pages.present(near, area.page_bytes).take(SEARCHED_PAGES);
            let found = pages.find_map(|page| {
                Some(page..page.saturating_add(self.glibc_bytes_at(page, area.page_bytes)?))
            });
            let of_glibc = found.map_or(range.end..range.end, |found| found.start..found.end.min(range.end));
            cuts.extend([(Part::Anonymous, start..of_glibc.start), (Part::Malloc, of_glibc.clone())]);
            start = of_glibc.end;
        }
    }

    /// The length of the arena's heap or the chunk that begins here, if one does.
    fn glibc_bytes_at(&self, start: u64, page_bytes: u64) -> Option<u64> {
        let words: [u8; 32] = self.question.memory.bytes_at(start, 0)?;
        let [first, second, third, fourth] =
            std::array::from_fn(|index| u64::from_ne_bytes(words.as_chunks().0[index]));
        let is_pages = |bytes: u64| bytes != 0 && bytes.is_multiple_of(page_bytes);
        // A heap begins with its arena, the heap before it, its size, and how much of it can be written.
        if start.is_multiple_of(ARENA_HEAP_BYTES)
            && first != 0
            && is_pages(fourth)
            && third <= fourth
            && fourth <= ARENA_HEAP_BYTES
        {
            return Some(fourth);
        }
        Some(second - second % (CHUNK_FLAGS + 1))
            .filter(|&bytes| first == 0 && second & CHUNK_FLAGS == IS_MMAPPED && is_pages(bytes))
    }
}
