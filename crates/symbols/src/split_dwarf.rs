//! Finds and reads the units that split DWARF keeps out of a module: in a `.dwo` file each, or together in a `.dwp` package.
//!
//! The module keeps its lines, and a skeleton of each unit. A unit is believed only if it has its skeleton's id.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use addr2line::SplitDwarfLoad;
use gimli::{DebugInfo, Dwarf, DwarfPackage, DwoId, SectionId};
use tickscope_os::files::path_from_bytes;

use crate::dwarf_sections::Sections;
use crate::file::ModuleFile;
use crate::section::Bytes;

#[derive(Default)]
pub(super) struct SplitUnits {
    /// The module's path, that path with its links resolved, and the path of its debug file.
    files: Vec<PathBuf>,
    debug_folders: Vec<PathBuf>,
    packages: OnceCell<Vec<DwarfPackage<Bytes>>>,
}

impl SplitUnits {
    pub fn new(module: &ModuleFile, debug_file: Option<&ModuleFile>, debug_folders: &[PathBuf]) -> Self {
        let mut files = vec![module.path.clone()];
        files.extend(module.path.canonicalize());
        files.extend(debug_file.map(|file| file.path.clone()));
        Self { files, debug_folders: debug_folders.into(), packages: OnceCell::new() }
    }

    pub fn load(&self, wanted: &SplitDwarfLoad<Bytes>) -> Option<Arc<Dwarf<Bytes>>> {
        let packages = self.packages.get_or_init(|| self.read_packages());
        let packaged =
            packages.iter().find_map(|package| package.find_cu(wanted.dwo_id, &wanted.parent).ok()?);
        let unpackaged = || {
            let places = self.places_of_unit(wanted)?;
            places.iter().find_map(|place| read_unit(&ModuleFile::open(place)?, wanted))
        };
        packaged.or_else(unpackaged).map(Arc::new)
    }

    fn read_packages(&self) -> Vec<DwarfPackage<Bytes>> {
        let mut places = Vec::new();
        for file in &self.files {
            let mut name = file.file_name().unwrap_or_default().to_owned();
            name.push(".dwp");
            places.push(file.with_file_name(&name));
            places.extend(self.debug_folders.iter().map(|folder| folder.join(&name)));
        }
        let mut files = Vec::<ModuleFile>::new();
        for file in places.iter().filter_map(|place| ModuleFile::open(place)) {
            if files.iter().all(|other| other.version() != file.version()) {
                files.push(file);
            }
        }
        files.iter().filter_map(read_package).collect()
    }

    /// Where the compiler wrote the unit, and then where it may be if the build has been moved.
    fn places_of_unit(&self, wanted: &SplitDwarfLoad<Bytes>) -> Option<Vec<PathBuf>> {
        let path = path_from_bytes(&wanted.path.as_ref()?.whole()?);
        let name = path.file_name()?;
        let written =
            path_from_bytes(&wanted.comp_dir.as_ref().and_then(Bytes::whole).unwrap_or_default()).join(&path);
        let mut places = vec![written];
        let homes = self.files.iter().filter_map(|file| file.parent());
        for folder in homes.chain(self.debug_folders.iter().map(Path::new)) {
            places.extend([folder.join(&path), folder.join(name)]);
        }
        Some(places)
    }
}

fn split_section(file: &ModuleFile, id: SectionId) -> Option<Bytes> {
    Bytes::named(file, id.dwo_name()?)
}

fn read_package(file: &ModuleFile) -> Option<DwarfPackage<Bytes>> {
    // The index has every unit's place in the unused sections too, so they cannot be left out.
    let load = |id: SectionId| Ok::<_, gimli::Error>(split_section(file, id).unwrap_or_default());
    DwarfPackage::load(load, Bytes::default()).ok()
}

fn read_unit(file: &ModuleFile, wanted: &SplitDwarfLoad<Bytes>) -> Option<Dwarf<Bytes>> {
    let (elf, name) = (file.elf()?, SectionId::DebugInfo.dwo_name()?);
    let mut dwarf = Sections::new(|id| split_section(file, id)).all();
    dwarf.make_dwo(&wanted.parent);
    // GCC gives each unit of types a section of its own, and they all have the same name.
    let mut sections = elf.sections.iter().filter(|section| elf.name_of(section) == name.as_bytes());
    let unit = sections
        .find_map(|section| starting_with_unit(Bytes::of_section(file, section)?, &dwarf, wanted.dwo_id))?;
    dwarf.debug_info = unit.into();
    Some(dwarf)
}

/// The part of a section of units that begins with the wanted one, because `addr2line` reads only the first.
fn starting_with_unit(section: Bytes, dwarf: &Dwarf<Bytes>, id: DwoId) -> Option<Bytes> {
    let mut headers = DebugInfo::from(section.clone()).units();
    while let Some(header) = headers.next().ok()? {
        let offset = header.debug_info_offset()?.0;
        if dwarf.unit(header).is_ok_and(|unit| unit.dwo_id == Some(id)) {
            return section.after(offset);
        }
    }
    None
}
