//! Every interleaving and reordering of a writer and a reader. Run with
//! `RUSTFLAGS="--cfg loom" cargo test -p tickscope-wire --test loom`.
#![cfg(loom)]

use loom::sync::Arc;
use loom::sync::atomic::AtomicU64;
use loom::thread;
use tickscope_wire::ring::{Reader, Ring, Writer};

fn ring(memory: &[AtomicU64]) -> Ring<'_> {
    Ring::new(&memory[0], &memory[1], &memory[2..]).unwrap()
}

fn drain(reader: &mut Reader, memory: &[AtomicU64], seen: &mut Vec<Vec<u64>>) {
    reader.catch_up(ring(memory));
    while let Some((_, words)) = reader.next(ring(memory), &mut [0; 4]).expect("a torn header") {
        seen.push(words.to_vec());
    }
}

/// The reader gets exactly the records that the ring accepted, whole and in order.
fn check(records: &'static [&'static [u64]]) {
    loom::model(move || {
        let memory = Arc::new((0..2 + 4).map(|_| AtomicU64::new(0)).collect::<Vec<_>>());
        let shared = memory.clone();
        let writing = thread::spawn(move || {
            let (mut writer, mut accepted) = (Writer::default(), Vec::new());
            for record in records {
                if let Some(mut draft) = writer.begin(ring(&shared), 1, record.len()) {
                    draft.put_all(record);
                    draft.publish();
                    accepted.push(record.to_vec());
                }
            }
            accepted
        });
        let (mut reader, mut seen) = (Reader::default(), Vec::new());
        drain(&mut reader, &memory, &mut seen);
        drain(&mut reader, &memory, &mut seen);
        let accepted = writing.join().unwrap();
        drain(&mut reader, &memory, &mut seen);
        assert_eq!(seen, accepted);
    });
}

#[test]
fn records_that_wrap_and_reuse_space() {
    check(&[&[11, 12], &[21, 22], &[31]]);
}

#[test]
fn records_that_fill_the_ring_exactly() {
    check(&[&[11], &[21], &[31, 32, 33]]);
}
