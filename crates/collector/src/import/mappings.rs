//! The code that the recorded processes had mapped, and the files that it came from, each opened when it is first needed.

use std::cell::OnceCell;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use tickscope_os::mappings::Mapped;
use tickscope_recorder::Metadata;
use tickscope_symbols::{Image, ModuleFile, UnwindSections, load_of_mapping};
use tickscope_wire::event::Load;

#[derive(Clone)]
pub(super) struct Mapping {
    pub mapped: Mapped,
    time_ns: u64,
    /// Like a process, a mapping is announced only at its first sample.
    pub is_announced: bool,
    pub file: Rc<MappedFile>,
}

/// A part of a file, as if it were mapped at address zero.
pub(super) struct MappedFile {
    mapped: Mapped,
    build_id: Vec<u8>,
    opened: OnceCell<(Load<Vec<u8>>, Option<ModuleFile>)>,
    image: OnceCell<Option<(Image, Option<UnwindSections>)>>,
}

impl MappedFile {
    fn opened(&self) -> &(Load<Vec<u8>>, Option<ModuleFile>) {
        let Mapped { addresses, offset, path } = &self.mapped;
        let path = path.as_os_str().as_encoded_bytes();
        self.opened.get_or_init(|| load_of_mapping(path, addresses.clone(), *offset, &self.build_id))
    }

    /// What a walk reads, if the file is still to be had.
    pub fn image(&self) -> Option<&(Image, Option<UnwindSections>)> {
        let read = || {
            let image = Image::read(self.opened().1.clone()?)?;
            let sections = image.unwind_sections();
            Some((image, sections))
        };
        self.image.get_or_init(read).as_ref()
    }
}

impl Mapping {
    /// Its addresses less those that the file itself uses.
    pub fn bias(&self) -> u64 {
        self.file.opened().0.bias.wrapping_add(self.mapped.addresses.start)
    }

    pub fn load(&self) -> Metadata {
        let ((load, file), addresses) = (self.file.opened().clone(), &self.mapped.addresses);
        let (time_ns, bias) = (self.time_ns, self.bias());
        Metadata::Load(Load { time_ns, start: addresses.start, end: addresses.end, bias, ..load }, file)
    }
}

/// Processes mostly map the same files, and share them through this.
#[derive(Default)]
pub(super) struct Files(FxHashMap<(Mapped, Vec<u8>), Rc<MappedFile>>);

impl Files {
    pub fn map(&mut self, mapped: Mapped, build_id: Vec<u8>, time_ns: u64) -> Mapping {
        let at_zero =
            Mapped { addresses: 0..mapped.addresses.end - mapped.addresses.start, ..mapped.clone() };
        let file = self.0.entry((at_zero, build_id)).or_insert_with_key(|key| {
            let (mapped, build_id) = key.clone();
            Rc::new(MappedFile { mapped, build_id, opened: OnceCell::new(), image: OnceCell::new() })
        });
        Mapping { mapped, time_ns, is_announced: false, file: Rc::clone(file) }
    }
}

/// The index of the mapping of a file that holds an address. `mappings` are newest last.
pub(super) fn holding(mappings: &[Mapping], address: u64) -> Option<usize> {
    let index = mappings.iter().rposition(|mapping| mapping.mapped.addresses.contains(&address))?;
    mappings[index].mapped.is_of_a_file().then_some(index)
}
