//! Writing what the readers learn into the lane's ring, ahead of the sample that needs it.

use core::ops::Range;

use tickscope_reader::{Function, digest};
use tickscope_wire::event::{self, GuestThreadName, LabelSet, Site, SiteCall, Tags, ThreadKey};
use tickscope_wire::interpreters::MAX_INTERPRETERS;
use tickscope_wire::ring::{Ring, Writer};

use crate::capture::Capture;
use crate::definitions::Definitions;
use crate::interpreter::Interpreter;
use crate::readers::Language;

/// Room for a sample beyond its frames, and for a thread's name.
const SPARE_WORDS: usize = 64;
/// A thread's name is read at its samples 1, 2, 4 and so on in a lane, and then at this interval.
const NAME_EVERY: u32 = 64;
const THREAD_SLOTS: usize = 256;

/// What a lane has told the collector. All zeros means nothing.
pub struct Announced {
    interpreters: [bool; MAX_INTERPRETERS],
    /// The digest of the set of labels that has each number. A set takes the number of whichever had its slot.
    label_sets: [u64; 256],
    /// By the thread's serial number. A thread whose slot another has taken has its name sent again.
    threads: [NamedThread; THREAD_SLOTS],
}

impl Announced {
    /// Call it when the list of interpreters has changed, or the definitions so far have been lost.
    pub fn forget_definitions(&mut self) {
        self.interpreters = Default::default();
        self.label_sets.fill(0);
    }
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
    /// The working folder in which the program began.
    pub start_folder: Option<&'a [u8]>,
}

impl Output<'_> {
    /// Whether the sample would still fit after this many words.
    fn has_room(&mut self, words: usize) -> bool {
        self.writer.has_room(self.ring, words.saturating_add(self.depth).saturating_add(SPARE_WORDS))
    }

    /// Fills in the tags that the program has not set itself, and names the thread now and then. Call it after
    /// [`Capture::finish`]. It returns `None` if there was no room.
    pub fn describe_thread(
        &mut self,
        thread: ThreadKey,
        capture: &mut Capture<'_>,
        tags: &mut Tags,
    ) -> Option<()> {
        if let Some(state) = capture.state()
            && tags.state == 0
        {
            tags.state = state as u32;
        }
        if tags.labels == 0
            && let Some(labels) = capture.labels()
        {
            tags.labels = self.tag_of_labels(labels)?;
        }
        self.name_thread_if_due(thread, capture);
        Some(())
    }

    /// What a sample has for these labels. Returns `None` if there was no room to define them.
    fn tag_of_labels(&mut self, bytes: &[u8]) -> Option<u64> {
        let (words, rest) = bytes.as_chunks();
        let pieces =
            words.iter().map(|&word| u64::from_le_bytes(word)).chain(rest.iter().map(|&byte| byte.into()));
        let key = pieces.fold(bytes.len() as u64, |so_far, piece| digest(&[so_far, piece]));
        let set = LabelSet { number: key as u8, bytes };
        if self.announced.label_sets.get(usize::from(set.number)) != Some(&key) {
            if !self.has_room(set.words()) {
                return None;
            }
            set.write(self.writer, self.ring)?;
            *self.announced.label_sets.get_mut(usize::from(set.number))? = key;
        }
        Some(set.tag())
    }

    fn name_thread_if_due(&mut self, thread: ThreadKey, capture: &mut Capture<'_>) -> Option<()> {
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
    fn define(&mut self, number: u32, key: u64, language: Language, function: &Function) -> Option<()> {
        let extent = |range: &Range<u64>| (range.start, range.end.saturating_sub(range.start) as u32);
        let event = event::Function {
            number,
            key,
            language: language as u8,
            has_partial_name: function.has_partial_name,
            first_line: function.first_line,
            first_column: function.first_column,
            name: function.name.as_bytes(),
            file: function.file.as_bytes(),
            code: extent(&function.code),
            tier: function.tier.as_bytes(),
            script_length: function.script.length,
            map_url: function.script.map_url.as_bytes(),
            map_url_at: extent(&function.script.map_url_at),
        };
        if self.has_room(event.words()) { event.write(self.writer, self.ring) } else { None }
    }

    fn define_site(&mut self, site: Site<&[SiteCall]>) -> Option<()> {
        if self.has_room(site.words()) { site.write(self.writer, self.ring) } else { None }
    }

    /// Machine code leaves half of the ring to samples and names.
    fn has_room_for_code(&mut self, bytes: usize) -> bool {
        self.has_room(bytes.div_ceil(8).saturating_add(self.ring.capacity() as usize / 2))
    }

    fn add_code(&mut self, number: u32, bytes: &[u8]) {
        event::CodeBytes { number, bytes }.write(self.writer, self.ring);
    }

    fn meet(&mut self, index: usize, interpreter: &Interpreter) {
        if let Some(is_announced @ false) = self.announced.interpreters.get_mut(index) {
            if let Some(folder) = self.start_folder {
                event::StartFolder(folder).write(self.writer, self.ring);
            }
            *is_announced =
                event::Interpreter(&interpreter.to_words()).write(self.writer, self.ring).is_some();
        }
    }
}
