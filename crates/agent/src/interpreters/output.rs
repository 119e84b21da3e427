//! Writing what the readers learn into the lane's ring, ahead of the sample that needs it.

use tickscope_guests::{Capture, Definitions, Function, Interpreter, Language, MAX_INTERPRETERS, digest};
use tickscope_wire::event::{self, GuestThreadName, ThreadKey};
use tickscope_wire::ring::{Ring, Writer};

use super::start;

/// Room for a sample beyond its frames, and for a thread's name.
const SPARE_WORDS: usize = 64;
/// A thread's name is read at its samples 1, 2, 4 and so on in a lane, and then at this interval.
const NAME_EVERY: u32 = 64;
const THREAD_SLOTS: usize = 256;

/// What a lane has told the collector. All zeros means nothing.
pub struct Announced {
    pub interpreters: [bool; MAX_INTERPRETERS],
    /// By the thread's serial number. A thread whose slot another has taken has its name sent again.
    threads: [NamedThread; THREAD_SLOTS],
}

struct NamedThread {
    serial: u32,
    samples: u32,
    name_digest: u64,
}

pub struct Output<'a> {
    pub ring: Ring<'a>,
    pub writer: &'a mut Writer,
    pub announced: &'a mut Announced,
    /// The depth limit. That many words are kept free for the sample itself.
    pub depth: usize,
}

impl Output<'_> {
    pub fn name_thread_if_due(&mut self, thread: ThreadKey, capture: &mut Capture<'_>) -> Option<()> {
        let named = self.announced.threads.get_mut(thread.serial as usize % THREAD_SLOTS)?;
        if named.serial != thread.serial {
            *named = NamedThread { serial: thread.serial, samples: 0, name_digest: 0 };
        }
        named.samples = named.samples.wrapping_add(1);
        if !named.samples.is_power_of_two() && !named.samples.is_multiple_of(NAME_EVERY) {
            return None;
        }
        let name = capture.thread_name()?;
        let name = name.as_bytes();
        let name_digest = name.iter().fold(0, |so_far, &byte| digest(&[so_far, byte.into()]));
        if name_digest != named.name_digest && !name.is_empty() {
            GuestThreadName { thread, name }.write(self.writer, self.ring)?;
            named.name_digest = name_digest;
        }
        Some(())
    }
}

impl Definitions for Output<'_> {
    fn define(&mut self, number: u32, _: u64, language: Language, function: &Function) -> Option<()> {
        let event = event::Function {
            number,
            language: language as u8,
            has_partial_name: function.has_partial_name,
            first_line: function.first_line,
            name: function.name.as_bytes(),
            file: function.file.as_bytes(),
        };
        if !self
            .writer
            .has_room(self.ring, event.words().saturating_add(self.depth).saturating_add(SPARE_WORDS))
        {
            return None;
        }
        event.write(self.writer, self.ring)
    }

    fn define_site(&mut self, _: event::Site<&[event::SiteCall]>) -> Option<()> {
        None
    }

    fn meet(&mut self, index: usize, interpreter: &Interpreter) {
        if let Some(is_announced @ false) = self.announced.interpreters.get_mut(index) {
            if let Some(folder) = start::folder() {
                event::StartFolder(folder).write(self.writer, self.ring);
            }
            *is_announced =
                event::Interpreter(&interpreter.to_words()).write(self.writer, self.ring).is_some();
        }
    }
}
