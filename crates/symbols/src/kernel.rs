//! The running kernel's functions, from `/proc/kallsyms`, as a module for the kernel itself and one for each that it has loaded.
//!
//! A frame has no room for a kernel's address, and a recording that is passed on should not tell where the kernel lies. So each
//! module gets a range of its own above all user addresses, and its addresses count from its first function.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tickscope_wire::event::Load;

use crate::file::{KernelFunctions, ModuleFile};

const KERNEL: &str = "[kernel]";
const MODULE_BYTES: u64 = 1 << 48;
const MAX_MODULES: usize = 1 << 12;
/// The list gives no sizes, so a function ends at the next one, or after this much.
const MAX_FUNCTION_BYTES: u64 = 64 << 10;
/// The offset of the kernel's stand-in for code that the list lacks, such as a module that was loaded since.
const UNLISTED: u64 = MODULE_BYTES - 1;

pub struct Kernel {
    /// The address of `_text`, which differs from boot to boot.
    pub text_address: u64,
    /// The kernel itself comes first.
    modules: Vec<KernelModule>,
    /// Each function's addresses, and its module's index. In order of address.
    extents: Vec<(Range<u64>, usize)>,
}

struct KernelModule {
    name: String,
    address: u64,
    functions: KernelFunctions,
}

impl Kernel {
    /// No user address is this high.
    pub const FIRST_ADDRESS: u64 = 1 << 61;

    /// `None` if the list hides its addresses, which it then gives as zeros.
    pub fn parse(kallsyms: &str) -> Option<Self> {
        let mut symbols = Vec::from_iter(kallsyms.lines().filter_map(parse_line));
        let address_of = |name: &str| Some(symbols.iter().find(|symbol| symbol.1 == name)?.0);
        let text_address = address_of("_text").or_else(|| address_of("_stext"))?;
        // Of several names for one address, the one with the fewest leading underscores is the usual one.
        symbols.sort_by_key(|&(address, name, _)| (address, name.len() - name.trim_start_matches('_').len()));
        symbols.dedup_by_key(|symbol| symbol.0);
        let mut indexes = FxHashMap::from_iter([(KERNEL, 0)]);
        let mut lists = vec![(KERNEL, None, Vec::new())];
        let mut extents = Vec::with_capacity(symbols.len());
        for (place, &(address, name, module)) in symbols.iter().enumerate() {
            let index = *indexes.entry(module).or_insert_with(|| {
                lists.push((module, None, Vec::new()));
                lists.len() - 1
            });
            let (_, first, functions) = &mut lists[index];
            let offset = address - *first.get_or_insert(address);
            if offset >= UNLISTED - MAX_FUNCTION_BYTES
                || index >= MAX_MODULES
                || matches!(name, "_etext" | "_einittext")
            {
                continue;
            }
            let next = symbols.get(place + 1).map_or(u64::MAX, |next| next.0);
            let length = (next - address).min(MAX_FUNCTION_BYTES);
            functions.push((offset..offset + length, name.into()));
            extents.push((address..address + length, index));
        }
        lists[0].2.push((UNLISTED..MODULE_BYTES, KERNEL.into()));
        let modules = lists.into_iter().map(|(name, first, functions)| KernelModule {
            name: name.into(),
            address: first.unwrap_or(0),
            functions: functions.into(),
        });
        Some(Self { text_address, modules: modules.collect(), extents })
    }

    /// The index of the module that holds an address of the kernel's, and the address that a frame has for it.
    pub fn place(&self, address: u64) -> (usize, u64) {
        let after = self.extents.partition_point(|(addresses, _)| addresses.start <= address);
        match self.extents[..after].last().filter(|(addresses, _)| addresses.contains(&address)) {
            Some(&(_, index)) => (index, start_of(index) + (address - self.modules[index].address)),
            None => (0, start_of(0) + UNLISTED),
        }
    }

    /// What a process has to announce before it has a frame in this module.
    pub fn load_of(&self, index: usize) -> (Load<Vec<u8>>, ModuleFile) {
        let (KernelModule { name, functions, .. }, start) = (&self.modules[index], start_of(index));
        let (end, path) = (start + MODULE_BYTES, name.as_bytes().into());
        let load = Load { time_ns: 0, start, end, bias: start, headers: 0, build_id: Vec::new(), path };
        (load, ModuleFile::of_kernel(Path::new(name), Arc::clone(functions)))
    }
}

fn start_of(index: usize) -> u64 {
    Kernel::FIRST_ADDRESS + index as u64 * MODULE_BYTES
}

/// A function's address, name and module.
fn parse_line(line: &str) -> Option<(u64, &str, &str)> {
    let mut words = line.split_ascii_whitespace();
    let address = u64::from_str_radix(words.next()?, 16).ok()?;
    let (kind, name) = (words.next()?, words.next()?);
    // aarch64 marks its code with symbols such as `$x`.
    let is_function = matches!(kind, "t" | "T" | "w" | "W") && address != 0 && !name.starts_with('$');
    is_function.then(|| (address, name, words.next().unwrap_or(KERNEL)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Answer, Request, SymbolReader};

    const LIST: &str = "\
ffffffff81000000 T _stext
ffffffff81000000 T _text
ffffffff81000100 T __memcpy
ffffffff81000100 T memcpy
ffffffff81000200 t do_read
ffffffff81000300 T _etext
ffffffff82000000 D jiffies
ffffffffc0002040 t ext4_sync\t[ext4]
ffffffffc0002000 t ext4_read\t[ext4]
";

    fn name_at(address: u64) -> String {
        let kernel = Kernel::parse(LIST).unwrap();
        let (index, placed) = kernel.place(address);
        let (load, file) = kernel.load_of(index);
        assert!((load.start..load.end).contains(&placed) && load.end < 1 << 62);
        let (mut reader, mut found) = (SymbolReader::new(Vec::new()), String::from_utf8(load.path).unwrap());
        for request in
            [Request::Open { module: 0, file }, Request::Name { module: 0, address: placed - load.bias }]
        {
            reader.handle(request, &mut |answer| {
                if let Answer::Symbol { name, addresses, .. } = answer {
                    found += &format!(" {name}+{}", placed - load.bias - addresses.start);
                }
            });
        }
        found
    }

    #[test]
    fn an_address_gets_its_module_and_function() {
        assert_eq!(name_at(0xffff_ffff_8100_0108), "[kernel] memcpy+8");
        assert_eq!(name_at(0xffff_ffff_8100_02ff), "[kernel] do_read+255");
        assert_eq!(name_at(0xffff_ffff_c000_2001), "[ext4] ext4_read+1");
        assert_eq!(name_at(0xffff_ffff_c000_2040), "[ext4] ext4_sync+0");
        for unlisted in [0xffff_ffff_8000_0000, 0xffff_ffff_8100_0300, 0xffff_ffff_d000_0000] {
            assert_eq!(name_at(unlisted), "[kernel] [kernel]+0");
        }
    }

    #[test]
    fn hidden_addresses_give_no_kernel() {
        assert!(Kernel::parse("0000000000000000 T _text\n0000000000000000 t do_read\n").is_none());
    }
}
