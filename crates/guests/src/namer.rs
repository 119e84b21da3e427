//! Turning one interpreter's raw frames into frames with numbers, and defining each number at its first use.
//!
//! A number stands for a function, a piece of machine code, or a *site*. A site is a place that a function and a line
//! cannot express: one in machine code, with all the calls that are inlined there, or one that has a column.

use tickscope_reader::{RawFrame, RawFrames, Target, digest};
use tickscope_wire::event::{Frame, Site, SiteCall};

use crate::definitions::Definitions;
use crate::names::NameCache;
use crate::readers::Language;
use crate::workspace::Buffers;

/// The most pieces of code whose bytes one sample copies.
const MAX_COPIES: usize = 16;

/// A number could not be defined, so the sample has to be given up.
pub struct NoRoom;

pub struct Namer<'a> {
    language: Language,
    target: Target<'a>,
    names: &'a mut NameCache,
    buffers: &'a mut Buffers,
    definitions: &'a mut dyn Definitions,
    /// The numbers of the innermost pieces of code whose bytes have not all been copied.
    to_copy: [Option<u32>; MAX_COPIES],
}

impl<'a> Namer<'a> {
    pub fn new(
        language: Language,
        target: Target<'a>,
        names: &'a mut NameCache,
        buffers: &'a mut Buffers,
        definitions: &'a mut dyn Definitions,
    ) -> Self {
        Self { language, target, names, buffers, definitions, to_copy: [None; _] }
    }

    /// `None` if the function cannot be read.
    #[inline]
    pub fn frame(&mut self, raw: &RawFrame) -> Result<Option<Frame>, NoRoom> {
        let function_key = self.function_key(raw);
        let frame_key = digest(&[function_key, raw.position]);
        if let Some(frame) = self.names.frame(frame_key) {
            return Ok(Some(frame));
        }
        let Some(number) = self.function(raw, function_key)? else { return Ok(None) };
        if raw.is_compiled() {
            self.compiled_frame(raw, number, frame_key)
        } else {
            self.interpreted_frame(raw, number, frame_key).map(Some)
        }
    }

    #[inline]
    fn function_key(&self, raw: &RawFrame) -> u64 {
        let kind = (self.language as u64) << 8 | u64::from(raw.kind);
        digest(&[self.target.code.start, kind, raw.code, raw.check])
    }

    /// The number of the frame's function or machine code, or `None` if that cannot be read.
    fn function(&mut self, raw: &RawFrame, key: u64) -> Result<Option<u32>, NoRoom> {
        if let Some(number) = self.names.number(key) {
            return Ok(Some(number));
        }
        let function = &mut self.buffers.function;
        function.clear();
        if self.language.reader().describe(&mut self.target, raw, function).is_none()
            || raw.is_compiled() == function.code.is_empty()
        {
            return Ok(None);
        }
        self.define(key).map(Some)
    }

    fn interpreted_frame(&mut self, raw: &RawFrame, function: u32, key: u64) -> Result<Frame, NoRoom> {
        if let Some(site) = self.names.number(key) {
            return Ok(self.names.add_frame(key, Frame::of_lane_function(site, 0)));
        }
        let Some(call) = self.call(raw, function) else {
            // A line that could not be read may be there the next time, so this frame is not cached.
            return Ok(Frame::of_lane_function(function, 0));
        };
        let frame = if call.column == 0 {
            Frame::of_lane_function(function, call.line)
        } else {
            let number = self.names.next_number().ok_or(NoRoom)?;
            self.definitions
                .define_site(Site { number, code: None, offset: 0, calls: &[call] })
                .ok_or(NoRoom)?;
            self.names.add_number(key, 0..0);
            Frame::of_lane_function(number, 0)
        };
        Ok(self.names.add_frame(key, frame))
    }

    fn call(&mut self, raw: &RawFrame, function: u32) -> Option<SiteCall> {
        let reader = self.language.reader();
        let line = reader.line(&mut self.target, raw)?;
        Some(SiteCall { function, line, column: reader.column(&mut self.target, raw).unwrap_or(0) })
    }

    fn compiled_frame(&mut self, raw: &RawFrame, code: u32, key: u64) -> Result<Option<Frame>, NoRoom> {
        let site = match self.names.number(key) {
            Some(site) => site,
            None => {
                let Some(count) = self.find_calls(raw)? else { return Ok(None) };
                let number = self.names.next_number().ok_or(NoRoom)?;
                let calls = self.buffers.calls.get(..count).unwrap_or_default();
                let site = Site { number, code: Some(code), offset: raw.position as u32, calls };
                self.definitions.define_site(site).ok_or(NoRoom)?;
                self.names.add_number(key, 0..0);
                number
            }
        };
        let frame = Frame::of_lane_function(site, 0);
        // While a frame stays out of the cache, every sample that has it comes here to copy more of its code.
        if self.names.uncopied(code).is_none_or(|uncopied| uncopied.is_empty()) {
            self.names.add_frame(key, frame);
        } else if let Some(slot) = self.to_copy.iter_mut().find(|slot| slot.is_none_or(|known| known == code))
        {
            *slot = Some(code);
        }
        Ok(Some(frame))
    }

    /// Fills the buffer of calls for a compiled frame, and returns how many they are. `None` if one cannot be read.
    fn find_calls(&mut self, raw: &RawFrame) -> Result<Option<usize>, NoRoom> {
        let mut found = RawFrames::new(&mut self.buffers.raw_calls);
        if self.language.reader().calls(&mut self.target, raw, &mut found).is_none() {
            return Ok(None);
        }
        let count = found.len();
        for index in 0..count {
            let Some(&(inlined, _)) = self.buffers.raw_calls.get(index) else { return Ok(None) };
            let Some(function) = self.function(&inlined, self.function_key(&inlined))? else {
                return Ok(None);
            };
            let call = self.call(&inlined, function).unwrap_or(SiteCall { function, line: 0, column: 0 });
            if let Some(place) = self.buffers.calls.get_mut(index) {
                *place = call;
            }
        }
        Ok(Some(count))
    }

    /// The frame that stands in for those that could not be read.
    pub fn gap(&mut self) -> Result<Frame, NoRoom> {
        let key = digest(&[self.language as u64]);
        let number = match self.names.number(key) {
            Some(number) => number,
            None => {
                self.buffers.function.clear();
                for part in ["[unreadable ", self.language.name(), " frames]"] {
                    self.buffers.function.name.push(part.as_bytes());
                }
                self.define(key)?
            }
        };
        Ok(Frame::of_lane_function(number, 0))
    }

    /// Gives the function in the buffer a number.
    fn define(&mut self, key: u64) -> Result<u32, NoRoom> {
        let number = self.names.next_number().ok_or(NoRoom)?;
        self.definitions.define(number, key, self.language, &self.buffers.function).ok_or(NoRoom)?;
        self.names.add_number(key, self.buffers.function.code.clone());
        Ok(number)
    }

    /// Copies some of the sample's machine code, which its frames keep from being freed meanwhile. Call it last, because
    /// names need the room more. Large code takes several samples.
    pub fn copy_code(&mut self) -> Option<()> {
        self.to_copy.first()?.as_ref()?;
        let mut budget = self.buffers.code.len();
        for number in self.to_copy.into_iter().flatten() {
            let uncopied = self.names.uncopied(number)?;
            let wanted = uncopied.end.saturating_sub(uncopied.start) as usize;
            let length = wanted.min(budget);
            if length == 0 || !self.definitions.has_room_for_code(length) {
                break;
            }
            let bytes = self.buffers.code.get_mut(..length)?;
            if self.target.thread.read(uncopied.start, bytes) == length {
                self.definitions.add_code(number, bytes);
                uncopied.start = uncopied.start.saturating_add(length as u64);
            } else {
                *uncopied = 0..0;
            }
            budget = budget.saturating_sub(length);
        }
        Some(())
    }
}
