//! Rebuilds a module's file from the memory of a process that has loaded it, for when the file itself is gone.
//!
//! `loaded` copies the segments back to their places in the file, and `dynamic` undoes the loader's changes to them.
//! Section headers are not loaded, so `sections` makes new ones, and the rest of the crate reads the result as it does any
//! stripped file. Variables have the values that they had at the time, and not their first ones.

mod dynamic;
mod frames;
mod loaded;
mod sections;

use object::LittleEndian;
use object::read::elf::ProgramHeader;
use tickscope_os::mappings::all_mappings;
use tickscope_os::process::Process;

use self::dynamic::Dynamic;
use self::loaded::Loaded;
use crate::file::{FileVersion, ModuleFile};

impl ModuleFile {
    /// The module that has code at `address` in the process. It copies all of the module, so try its file first.
    pub fn from_process(pid: u32, address: u64) -> Option<Self> {
        let memory = Process::new(pid).open_memory()?;
        let mappings = all_mappings(pid);
        let index = mappings.iter().position(|mapped| mapped.addresses.contains(&address))?;
        let code = &mappings[index];
        if !code.is_of_a_file() {
            return None;
        }
        // Several segments can begin in the file's first page, and two versions of a file can both be loaded.
        let earlier = mappings[..=index].iter().rev();
        let mut first_pages = earlier.filter(|mapped| mapped.offset == 0 && mapped.path == code.path);
        let mut loaded = first_pages.find_map(|first| Loaded::copy(&memory, first.addresses.start, code))?;
        if memory.is_gone() {
            return None;
        }
        let version = FileVersion::of_contents(loaded.hash_of_constants());
        let code_offset = loaded.code().next()?.p_offset(LittleEndian);
        let dynamic = Dynamic::restore(&mut loaded);
        let mut file = Self::in_memory(&code.path, sections::with_section_headers(loaded, &dynamic)?);
        file.version = version;
        file.code_offset = code_offset;
        Some(file)
    }
}
