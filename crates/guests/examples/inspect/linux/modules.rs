//! The executable and the libraries that a process has mapped, and the interpreters in them.

use std::ffi::CStr;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use tickscope_guests::{Architecture, Binary, Interpreter, Symbol};
use tickscope_unwind::{EhTables, ListedModule, Module, ProcessMemory};

use super::elf::Elf;

struct Mapping {
    addresses: Range<u64>,
    is_executable: bool,
    offset: u64,
    path: String,
}

impl Mapping {
    fn parse(line: &str) -> Option<Self> {
        let [addresses, permissions, offset, _, _, path] = line.splitn(6, ' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let number = |text| u64::from_str_radix(text, 16).ok();
        let (start, end) = addresses.split_once('-')?;
        Some(Self {
            addresses: number(start)?..number(end)?,
            is_executable: permissions.contains('x'),
            offset: number(offset)?,
            path: path.trim().into(),
        })
    }
}

pub struct Loaded {
    pub path: String,
    pub elf: Elf,
    pub interpreters: Vec<Interpreter>,
    module: Module,
    eh_frame: Option<Range<u64>>,
}

#[derive(Default)]
pub struct Modules {
    pub sees_all_symbols: bool,
    /// Sorted by address.
    pub loaded: Vec<Loaded>,
    /// Every interpreter that has been detected, with its file, even if that has since been unloaded.
    pub detected: Vec<(Interpreter, String)>,
    maps: Vec<u8>,
    mappings: Vec<Mapping>,
    executable: String,
    /// The stack pointer with which the process began.
    first_sp: u64,
    last_cache_id: u16,
}

impl Modules {
    pub fn new(sees_all_symbols: bool) -> Self {
        Self { sees_all_symbols, ..Self::default() }
    }

    /// Catches up with the process whose folder in `/proc` this is.
    pub fn refresh(&mut self, folder: &str, memory: &File) -> io::Result<()> {
        let maps = fs::read(format!("{folder}/maps"))?;
        if maps == self.maps {
            return Ok(());
        }
        self.executable = fs::read_link(format!("{folder}/exe"))?.to_string_lossy().into();
        let stat = fs::read(format!("{folder}/stat"))?;
        let stat = String::from_utf8_lossy(&stat);
        let first_sp = stat.rsplit_once(") ").and_then(|(_, fields)| fields.split(' ').nth(25)?.parse().ok());
        self.first_sp = first_sp.unwrap_or(0);
        self.mappings = String::from_utf8_lossy(&maps).lines().filter_map(Mapping::parse).collect();
        self.maps = maps;

        let mut known = std::mem::take(&mut self.loaded);
        let mut added = Vec::new();
        for (index, mapping) in self.mappings.iter().enumerate() {
            let start = mapping.addresses.start;
            let mut of_file = self.mappings[index..].iter().take_while(|next| next.path == mapping.path);
            if mapping.offset != 0
                || !of_file.any(|next| next.is_executable)
                || self.loaded.last().is_some_and(|last| last.module.contains(start))
            {
                continue;
            }
            if let Some(old) =
                known.iter().position(|old| old.module.start == start && old.path == mapping.path)
            {
                self.loaded.push(known.swap_remove(old));
            } else if let Some(elf) = read_file(mapping, memory).and_then(|bytes| Elf::parse(bytes, start)) {
                self.last_cache_id += 1;
                let module = Module { start, end: elf.extent(0).end, cache_id: self.last_cache_id };
                added.push(self.loaded.len());
                let (path, eh_frame) = (mapping.path.clone(), elf.eh_frame());
                self.loaded.push(Loaded { path, elf, interpreters: Vec::new(), module, eh_frame });
            }
        }
        for index in added {
            let mut found = Vec::new();
            Interpreter::detect(&self.binary(&self.loaded[index]), self.sees_all_symbols, |one| {
                found.push(one)
            });
            self.detected.extend(found.iter().map(|one| (one.clone(), self.loaded[index].path.clone())));
            self.loaded[index].interpreters = found;
        }
        Ok(())
    }

    pub fn binary<'a>(&'a self, loaded: &'a Loaded) -> ElfBinary<'a> {
        let executable = self.loaded.iter().find(|loaded| loaded.path == self.executable).unwrap_or(loaded);
        ElfBinary { elf: &loaded.elf, executable: &executable.elf, sees_all_symbols: self.sees_all_symbols }
    }

    pub fn interpreters(&self) -> Vec<Interpreter> {
        self.loaded.iter().flat_map(|loaded| loaded.interpreters.iter().cloned()).collect()
    }

    /// The address of a symbol in any module.
    pub fn address_of(&self, name: &str) -> Option<u64> {
        self.loaded.iter().find_map(|loaded| Some(loaded.elf.symbols.get(name)?.symbol.address))
    }

    pub fn for_unwinder<'a>(&'a self) -> Vec<ListedModule<EhTables<&'a Elf>>> {
        let list = |Loaded { elf, module, eh_frame, .. }: &'a Loaded| ListedModule {
            module: *module,
            tables: eh_frame.clone().map(|frames| EhTables {
                source: elf,
                index: elf.eh_frame_hdr.clone(),
                frames,
            }),
        };
        self.loaded.iter().map(list).collect()
    }

    /// The stack that `sp` points into.
    pub fn stack_at(&self, sp: u64) -> Range<u64> {
        match self.mappings.iter().find(|mapping| mapping.addresses.contains(&sp)) {
            Some(main) if main.addresses.contains(&self.first_sp) => main.addresses.start..self.first_sp,
            Some(mapping) => mapping.addresses.clone(),
            None => 0..0,
        }
    }

    /// The function that holds an address, or else its file in brackets, and the offset in that.
    pub fn name_at(&self, address: u64) -> (String, u64) {
        let Some(loaded) = self.loaded.iter().find(|loaded| loaded.module.contains(address)) else {
            return ("[no module]".into(), address);
        };
        if let Some((start, name)) = loaded.elf.function_at(address) {
            return (name.into(), address - start);
        }
        let file = loaded.path.rsplit('/').next().unwrap_or_default().trim_matches(['[', ']']);
        (format!("[{file}]"), address.wrapping_sub(loaded.elf.bias))
    }
}

fn read_file(mapping: &Mapping, memory: &File) -> Option<Vec<u8>> {
    if mapping.path == "[vdso]" {
        let mut bytes = vec![0; (mapping.addresses.end - mapping.addresses.start) as usize];
        memory.read_exact_at(&mut bytes, mapping.addresses.start).ok()?;
        return Some(bytes);
    }
    if fs::metadata(&mapping.path).ok()?.is_file() { fs::read(&mapping.path).ok() } else { None }
}

pub struct ElfBinary<'a> {
    elf: &'a Elf,
    executable: &'a Elf,
    sees_all_symbols: bool,
}

impl ProcessMemory for ElfBinary<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        self.elf.read(address, buffer)
    }
}

impl Binary for ElfBinary<'_> {
    fn architecture(&self) -> Architecture {
        Architecture::X86_64
    }

    fn code(&self) -> Range<u64> {
        self.elf.extent(libc::PF_X)
    }

    fn variables(&self) -> Range<u64> {
        self.elf.variables()
    }

    fn symbol(&self, name: &CStr) -> Option<Symbol> {
        let name = name.to_str().ok()?;
        let own = self.elf.symbols.get(name).filter(|own| own.is_exported || self.sees_all_symbols)?;
        // A copy relocation moves a library's variable into the executable, and the library then uses that copy.
        match self.executable.symbols.get(name) {
            Some(copy) if own.is_exported && own.is_data && copy.is_exported => Some(copy.symbol),
            _ => Some(own.symbol),
        }
    }

    fn find_text(&self, text: &[u8]) -> Option<u64> {
        self.elf.find_text(text)
    }
}
