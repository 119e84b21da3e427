//! Turning the numbers that one lane has for functions, code and sites into the ids of the whole process.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use tickscope_format::records::CodeInfo;
use tickscope_recorder::catalog::{Catalog, CodeSite, ReadCode, Reference};
use tickscope_recorder::lock;
use tickscope_wire::event::{CodeBytes, Frame, Function, MAX_CODE_BYTES, PackedBytes, PackedCalls, Site};

use super::code::KnownCode;
use super::functions::{GuestFunction, text_of};
use super::sources::Sources;

/// What each number stands for.
#[derive(Default)]
pub struct LaneNumbers(Vec<Option<Numbered>>);

enum Numbered {
    Function(GuestFunction),
    Code(Box<LaneCode>),
    /// A site in a function, as its finished frame.
    Place(Frame),
    Site(Arc<CodeSite>),
}

struct LaneCode {
    key: u64,
    addresses: Range<u64>,
    /// The code of a function has no name in it. Its first site tells that.
    info: CodeInfo,
    /// It is set at that first site.
    shared: Option<Arc<ReadCode>>,
    bytes_so_far: Vec<u8>,
}

impl LaneNumbers {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn get(&self, number: u32) -> Option<&Numbered> {
        self.0.get(number as usize)?.as_ref()
    }

    fn code(&mut self, number: u32) -> Option<&mut LaneCode> {
        match self.0.get_mut(number as usize)? {
            Some(Numbered::Code(code)) => Some(code),
            _ => None,
        }
    }

    fn set(&mut self, number: u32, numbered: Option<Numbered>) {
        let number = number as usize;
        self.0.resize_with(self.0.len().max(number + 1), || None);
        self.0[number] = numbered;
    }

    pub fn define(
        &mut self,
        function: &Function<PackedBytes<'_>>,
        sources: &mut Sources,
        catalog: &Mutex<Catalog>,
    ) {
        let (start, length) = function.code;
        let numbered = if length == 0 {
            Numbered::Function(GuestFunction::define(function, sources, catalog))
        } else {
            let [name, file, tier] = [function.name, function.file, function.tier].map(text_of);
            Numbered::Code(Box::new(LaneCode {
                key: function.key,
                addresses: start..start.saturating_add(length.into()),
                info: CodeInfo { name, tier, file, line: function.first_line, ..CodeInfo::default() },
                shared: None,
                bytes_so_far: Vec::new(),
            }))
        };
        self.set(function.number, Some(numbered));
    }

    /// A site that refers to a number which was lost is lost too.
    pub fn define_site(
        &mut self,
        site: &Site<PackedCalls<'_>>,
        sources: &mut Sources,
        known_code: &mut KnownCode,
        catalog: &Mutex<Catalog>,
    ) {
        let numbered = self.calls_of(site, sources, catalog).and_then(|calls| match site.code {
            Some(code) => {
                self.code(code)?.site(site.offset, &calls, known_code, &lock(catalog)).map(Numbered::Site)
            }
            None => calls.first().map(|&(id, line)| Numbered::Place(Frame::interpreted(id, line))),
        });
        self.set(site.number, numbered);
    }

    /// The id and the line of each of a site's calls, outermost first.
    fn calls_of(
        &self,
        site: &Site<PackedCalls<'_>>,
        sources: &mut Sources,
        catalog: &Mutex<Catalog>,
    ) -> Option<Vec<(u32, u32)>> {
        let mut calls = Vec::new();
        for call in site.calls.iter().rev() {
            let Numbered::Function(function) = self.get(call.function)? else { return None };
            calls.push(function.place(call.line, call.column, sources, catalog));
        }
        Some(calls)
    }

    pub fn add_code_bytes(&mut self, piece: &CodeBytes<PackedBytes<'_>>) -> Option<()> {
        let LaneCode { addresses, shared, bytes_so_far, .. } = self.code(piece.number)?;
        let length = addresses.end - addresses.start;
        // Another lane may have copied them all already.
        let bytes = &shared.as_ref()?.bytes;
        if bytes.get().is_none() && length <= MAX_CODE_BYTES {
            bytes_so_far.reserve_exact(length as usize - bytes_so_far.len());
            bytes_so_far.extend(piece.bytes.iter().take(length as usize - bytes_so_far.len()));
            if bytes_so_far.len() as u64 == length {
                bytes.get_or_init(|| std::mem::take(bytes_so_far));
            }
        }
        Some(())
    }

    /// Gives every frame that has a lane's number its id, and appends the sites that those refer to.
    pub fn translate(
        &self,
        frames: &mut [u64],
        time_ns: u64,
        catalog: &mut Catalog,
        references: &mut Vec<Reference>,
    ) {
        for frame in frames {
            let Some((number, line)) = Frame(*frame).as_lane_function() else { continue };
            let translated = match self.get(number) {
                Some(Numbered::Function(function)) => Frame::interpreted(function.id(), line),
                Some(Numbered::Place(frame)) => *frame,
                Some(Numbered::Site(site)) => {
                    site.code.first_sampled_ns.get_or_init(|| time_ns);
                    references.push(Reference::Site(Arc::clone(site)));
                    site.frame()
                }
                Some(Numbered::Code(_)) | None => {
                    Frame::interpreted(catalog.define_function("[lost name]", "", 0), 0)
                }
            };
            *frame = translated.0;
        }
    }
}

impl LaneCode {
    fn site(
        &mut self,
        offset: u32,
        calls: &[(u32, u32)],
        known_code: &mut KnownCode,
        catalog: &Catalog,
    ) -> Option<Arc<CodeSite>> {
        let calls = calls.iter().map(|&(id, line)| Some((Arc::clone(catalog.definition(id.into())?), line)));
        let calls: Vec<_> = calls.collect::<Option<_>>()?;
        let code = self.shared.get_or_insert_with(|| {
            known_code.get_or_add(self.key, self.addresses.clone(), || {
                let mut info = std::mem::take(&mut self.info);
                if let Some((function, _)) = calls.first()
                    && let [name, file] = &function.texts[..]
                {
                    (info.name, info.file, info.line) = (name.clone(), file.clone(), function.line);
                }
                info
            })
        });
        Some(Arc::new(CodeSite { code: Arc::clone(code), offset, calls, ..CodeSite::default() }))
    }
}
