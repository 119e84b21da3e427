//! Damaging a snapshot at random. A case makes only a few changes, so that a reader gets far before it meets one.

use tickscope_guests::{Interpreter, Version, Workspace, could_be_pointer};
use tickscope_wire::event::WalkEnd;

use crate::random::Random;
use crate::support::snapshot::{Runs, SavedThread, Snapshot};

pub struct Damage<'a> {
    pub random: Random,
    snapshot: &'a Snapshot,
    /// The saved pointers, and the addresses of the runs and frames. One of these in another's place makes a cycle.
    addresses: Vec<u64>,
}

impl<'a> Damage<'a> {
    pub fn new(snapshot: &'a Snapshot, case: u64) -> Self {
        let mut addresses = Vec::new();
        if let Some(thread) = &snapshot.thread {
            addresses.extend(thread.frames.iter().flat_map(|frame| [frame.pc, frame.sp]));
            addresses.extend(thread.registers.values().chain(thread.specifics.values()));
            for (&start, run) in &thread.memory.0 {
                let aligned = run.get(start.wrapping_neg() as usize % 8..).unwrap_or_default();
                let words = aligned.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word));
                addresses.extend(words.filter(|&word| could_be_pointer(word)).chain([start]));
            }
        }
        addresses.extend(snapshot.binaries.iter().map(|binary| binary.code.start));
        Self { random: Random::new(case), snapshot, addresses }
    }

    /// A word of a kind that readers trip over.
    pub fn word(&mut self) -> u64 {
        let address = self.addresses[self.random.below(self.addresses.len())];
        match self.random.below(10) {
            0 => 0,
            1 => self.random.below(64) as u64,
            2 => u64::MAX - self.random.below(16) as u64,
            3 => (1_u64 << self.random.below(64)) - self.random.below(2) as u64,
            4 => self.random.word(),
            5 => address.wrapping_add(self.random.below(32) as u64 * 8).wrapping_sub(128),
            _ => address,
        }
    }

    /// The snapshot's interpreters and thread, with new damage. The workspace may get some too.
    pub fn apply(&mut self, workspace: &mut Workspace) -> (Vec<Interpreter>, Option<SavedThread>) {
        let mut snapshot = self.snapshot.clone();
        if snapshot.thread.is_none() || self.random.below(16) == 0 {
            self.damage_binary(&mut snapshot);
        }
        let mut interpreters = snapshot.detect();
        let Some(mut thread) = snapshot.thread else { return (interpreters, None) };
        for _ in 0..1 << self.random.below(4) {
            match self.random.below(16) {
                0 => self.damage_registers(&mut thread),
                1 | 2 => self.damage_frames(&mut thread),
                3 => self.damage_interpreter(&mut interpreters),
                4 => workspace.notes_mut().as_flattened_mut().fill_with(|| self.word()),
                5 => {
                    let notes = &mut workspace.notes_mut()[0];
                    notes[self.random.below(notes.len())] = self.word();
                }
                _ => self.damage_memory(&mut thread.memory),
            }
        }
        (interpreters, Some(thread))
    }

    fn damage_binary(&mut self, snapshot: &mut Snapshot) {
        let Some(binary) = self.random.pick(&mut snapshot.binaries) else { return };
        match (self.random.below(5), self.random.pick(binary.symbols.keys().cloned())) {
            (0, Some(name)) => _ = binary.symbols.remove(&name),
            (1, Some(name)) => binary.symbols.get_mut(&name).unwrap().address = self.word(),
            (2, Some(name)) => binary.symbols.get_mut(&name).unwrap().size = self.word(),
            _ => self.damage_memory(&mut binary.memory),
        }
    }

    fn damage_memory(&mut self, memory: &mut Runs) {
        let Some((&start, run)) = self.random.pick(&mut memory.0) else { return };
        let offset = self.random.below(run.len());
        match self.random.below(8) {
            0 => _ = memory.0.remove(&start),
            1 => run.truncate(offset + 1),
            2 => run[offset] ^= 1 << self.random.below(8),
            3 => run[offset] = self.random.word() as u8,
            _ => {
                let aligned = offset.saturating_sub((start as usize + offset) % 8);
                for (byte, new) in run[aligned..].iter_mut().zip(self.word().to_le_bytes()) {
                    *byte = new;
                }
            }
        }
    }

    fn damage_registers(&mut self, thread: &mut SavedThread) {
        match self.random.below(4) {
            0 => thread.thread_pointer = self.word(),
            1 => thread.specifics.values_mut().for_each(|value| *value = self.word()),
            2 => thread.registers = (0..17).map(|number| (number, self.word())).collect(),
            _ => (thread.registers, thread.specifics) = Default::default(),
        }
    }

    fn damage_frames(&mut self, thread: &mut SavedThread) {
        let frames = &mut thread.frames;
        if frames.is_empty() {
            return;
        }
        let index = self.random.below(frames.len());
        match self.random.below(8) {
            0 => frames[index].pc = self.word(),
            1 => frames[index].sp = self.word(),
            2 => frames[index].fp = self.word(),
            3 => frames[index].is_in_module ^= true,
            4 => _ = frames.remove(index),
            5 => frames.extend_from_within(index..),
            6 => frames[index..].reverse(),
            _ => {
                frames.truncate(index);
                thread.end = WalkEnd::NoUnwindInfo;
            }
        }
    }

    /// The agent gets an interpreter through memory that the program can scribble on.
    fn damage_interpreter(&mut self, interpreters: &mut [Interpreter]) {
        let Some(Interpreter { version, code, layout: Ok(words), .. }) = self.random.pick(interpreters)
        else {
            return;
        };
        let used = words.iter().rposition(|&word| word != 0).unwrap_or(0) + 1;
        match self.random.below(8) {
            0 => *version = Version::new(version.major, self.random.below(48) as u16, self.word() as u32),
            1 => *version = Version::new(self.word() as u16, self.word() as u16, 0),
            2 => *code = self.word()..self.word(),
            3 => words.fill_with(|| self.word()),
            _ => words[self.random.below(used)] = self.word(),
        }
    }
}
