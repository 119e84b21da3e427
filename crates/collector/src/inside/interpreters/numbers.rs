//! Turning the numbers that one lane has for functions, code and sites into the ids of the whole process.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use tickscope_format::records::CodeInfo;
use tickscope_recorder::catalog::{Catalog, CodeSite, ReadCode, Reference, ScriptPlace, name_after};
use tickscope_recorder::lock;
use tickscope_wire::event::{CodeBytes, Frame, Function, MAX_CODE_BYTES, PackedBytes, PackedCalls, Site};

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
    /// Either kind of site, if a source map applies to it. The frame is as it is without the map.
    Script(Frame, Arc<ScriptPlace>),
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
    pub fn define_site(&mut self, site: &Site<PackedCalls<'_>>, catalog: &Mutex<Catalog>) {
        let numbered = self.numbered_site(site, catalog);
        self.set(site.number, numbered);
    }

    fn numbered_site(&mut self, site: &Site<PackedCalls<'_>>, catalog: &Mutex<Catalog>) -> Option<Numbered> {
        // Both are outermost first.
        let (mut calls, mut script_calls) = (Vec::new(), Vec::new());
        for call in site.calls.iter().rev() {
            let Numbered::Function(function) = self.get(call.function)? else { return None };
            calls.push((function.id, call.line));
            script_calls.push(function.script_call(call.line, call.column));
        }
        let (frame, site) = match site.code {
            Some(code) => {
                let site = self.code(code)?.site(site.offset, &calls, &mut lock(catalog))?;
                (site.frame(), Some(site))
            }
            None => (calls.first().map(|&(id, line)| Frame::interpreted(id, line))?, None),
        };
        if script_calls.iter().all(Option::is_none) {
            return Some(site.map_or(Numbered::Place(frame), Numbered::Site));
        }
        Some(Numbered::Script(
            frame,
            Arc::new(ScriptPlace { site, calls: script_calls, ..ScriptPlace::default() }),
        ))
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
        for (index, frame) in (0..).zip(frames) {
            let Some((number, line)) = Frame(*frame).as_lane_function() else { continue };
            let translated = match self.get(number) {
                Some(Numbered::Function(function)) => {
                    if let Some(call) = function.script_call(line, 0) {
                        let place = ScriptPlace { calls: vec![Some(call)], ..ScriptPlace::default() };
                        references.push(Reference::Script(index, Arc::new(place)));
                    }
                    Frame::interpreted(function.id, line)
                }
                Some(Numbered::Script(frame, place)) => {
                    if let Some(site) = &place.site {
                        site.code.first_sampled_ns.get_or_init(|| time_ns);
                    }
                    references.push(Reference::Script(index, Arc::clone(place)));
                    *frame
                }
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
    fn site(&mut self, offset: u32, calls: &[(u32, u32)], catalog: &mut Catalog) -> Option<Arc<CodeSite>> {
        let calls = calls.iter().map(|&(id, line)| Some((Arc::clone(catalog.definition(id.into())?), line)));
        let calls: Vec<_> = calls.collect::<Option<_>>()?;
        let code = self.shared.get_or_insert_with(|| {
            catalog.external.get_or_insert_default().known_code.get_or_add(
                self.key,
                self.addresses.clone(),
                || {
                    let mut info = std::mem::take(&mut self.info);
                    if let Some((function, _)) = calls.first() {
                        name_after(&mut info, function);
                    }
                    info
                },
            )
        });
        Some(Arc::new(CodeSite { code: Arc::clone(code), offset, calls, ..CodeSite::default() }))
    }
}
