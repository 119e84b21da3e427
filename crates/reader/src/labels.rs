//! The keys and values with which a program has labelled the work that a thread is doing.

use tickscope_unwind::ProcessMemory;

/// Each key and value is one byte for its length, and then that many bytes. All zeros is an empty set.
pub struct Labels {
    bytes: [u8; 4096],
    length: usize,
}

impl Labels {
    pub fn as_bytes(&self) -> &[u8] {
        self.bytes.get(..self.length).unwrap_or_default()
    }

    pub fn clear(&mut self) {
        self.length = 0;
    }

    /// Adds a label, given the address and the length of its key and of its value. Each is cut short at 255 bytes, and a
    /// label that finds no room is left out. It returns `None` if they cannot be read.
    pub fn push_from(
        &mut self,
        memory: &(impl ProcessMemory + ?Sized),
        key: (u64, u64),
        value: (u64, u64),
    ) -> Option<()> {
        let mut end = self.length;
        for (address, length) in [key, value] {
            let length = u8::try_from(length).unwrap_or(u8::MAX);
            let start = end;
            end = start.checked_add(length.into())?.checked_add(1)?;
            let Some([first, text @ ..]) = self.bytes.get_mut(start..end) else { return Some(()) };
            *first = length;
            if !text.is_empty() && memory.read(address, text) != text.len() {
                return None;
            }
        }
        self.length = end;
        Some(())
    }
}

/// The keys and values in the bytes of a set.
pub fn label_pairs(mut bytes: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let mut text = move || {
        let length = bytes.split_off_first()?;
        bytes.split_off(..usize::from(*length))
    };
    core::iter::from_fn(move || Some((text()?, text()?)))
}

#[cfg(test)]
mod tests {
    use tickscope_unwind::{Region, Snapshot};

    use super::*;

    #[test]
    fn long_texts_are_cut_and_a_label_is_kept_whole_or_not_at_all() {
        let memory = Snapshot(&[Region { address: 4096, bytes: &[b'x'; 300] }]);
        let mut labels = Labels { bytes: [0; _], length: 0 };
        assert_eq!(labels.push_from(&memory, (4096, 1), (8192, 1)), None);
        for _ in 0..20 {
            labels.push_from(&memory, (4096, 3), (4096, 300)).unwrap();
        }
        labels.push_from(&memory, (4096, 2), (0, 0)).unwrap();
        let lengths = label_pairs(labels.as_bytes()).map(|(key, value)| (key.len(), value.len()));
        assert!(lengths.eq([(3, 255); 15].into_iter().chain([(2, 0)])));
    }
}
