//! Which of a process's pages are in memory, by the kernel's `smaps` and `pagemap`.

use std::fs::File;
use std::ops::Range;

use crate::files::read_at;

const IS_PRESENT: u64 = 1 << 63;
const ENTRIES_PER_READ: usize = 4096;

/// A range of addresses that the kernel keeps as one. It joins neighbours that are alike, whoever mapped them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Area {
    pub addresses: Range<u64>,
    /// A path, a word in brackets, or nothing.
    pub name: String,
    pub page_bytes: u64,
    pub resident_bytes: u64,
}

/// In order of address. `None` if the process cannot be read, or has ended.
pub fn areas(pid: u32) -> Option<Vec<Area>> {
    let text = std::fs::read(format!("/proc/{pid}/smaps")).ok()?;
    parse(&String::from_utf8_lossy(&text)).filter(|areas| !areas.is_empty())
}

fn parse(text: &str) -> Option<Vec<Area>> {
    let mut areas = Vec::<Area>::new();
    for line in text.split_terminator('\n') {
        let (first, rest) = line.split_once(' ').unwrap_or((line, ""));
        let bytes = || Some(rest.trim().strip_suffix(" kB")?.parse::<u64>().ok()? << 10);
        match first {
            "Rss:" => areas.last_mut()?.resident_bytes = bytes()?,
            "MMUPageSize:" => areas.last_mut()?.page_bytes = bytes()?,
            _ if first.contains(':') => {}
            _ => {
                let (start, end) = first.split_once('-')?;
                let addresses = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
                let name = rest.splitn(5, ' ').nth(4).unwrap_or_default().trim_start().into();
                areas.push(Area { addresses, name, ..Area::default() });
            }
        }
    }
    Some(areas)
}

pub struct PageMap(File);

impl PageMap {
    pub fn open(pid: u32) -> Option<Self> {
        File::open(format!("/proc/{pid}/pagemap")).ok().map(Self)
    }

    /// The addresses of the pages that are present, of those that begin in a range.
    pub fn present(&self, addresses: Range<u64>, page_bytes: u64) -> impl Iterator<Item = u64> {
        let pages = addresses.start.div_ceil(page_bytes)..addresses.end.div_ceil(page_bytes);
        pages.clone().step_by(ENTRIES_PER_READ).flat_map(move |first| {
            let mut entries = vec![[0; 8]; ENTRIES_PER_READ.min((pages.end - first) as usize)];
            // What cannot be read stays absent.
            let _ = read_at(&self.0, entries.as_flattened_mut(), first * 8);
            let present =
                (first..).zip(entries).filter(|&(_, entry)| u64::from_ne_bytes(entry) & IS_PRESENT != 0);
            present.map(move |(page, _)| page * page_bytes)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn areas_have_their_names_whatever_is_in_them() {
        let text = "1000-3000 r-xp 00000000 fe:00 12      /a b/Rss: 7 kB\nMMUPageSize:    4 kB\nRss:   8 kB\nVmFlags: rd ex \n\
            3000-9000 rw-p 00000000 00:00 0 \nMMUPageSize:    4 kB\nRss:   0 kB\nTHPeligible:\t\t0\n";
        let area = |addresses, name: &str, resident_bytes| Area {
            addresses,
            name: name.into(),
            page_bytes: 4096,
            resident_bytes,
        };
        assert_eq!(
            parse(text).unwrap(),
            [area(0x1000..0x3000, "/a b/Rss: 7 kB", 8192), area(0x3000..0x9000, "", 0)]
        );
    }
}
