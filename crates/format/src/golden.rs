//! Checks that the recordings in `golden/` between them have all that a file can hold. They never change: for a new kind
//! of record or a new field, add another. The command's tests compare their reports.

use super::chunks::{Chunk, ChunkReader};
use super::reader::read_header;
use super::records::*;

/// The tags and bodies of the golden recordings' records.
fn records() -> Vec<(u64, Vec<u8>)> {
    let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/golden")).unwrap();
    let mut found = Vec::new();
    for path in
        folder.map(|entry| entry.unwrap().path()).filter(|path| path.extension() == Some("tks".as_ref()))
    {
        let mut file = std::fs::File::open(path).unwrap();
        read_header(&mut file).unwrap();
        while let Chunk::Whole { records, .. } = ChunkReader::default().read(&mut file).unwrap() {
            found.extend(records.flatten().map(|(tag, body)| (tag, body.to_vec())));
        }
    }
    found
}

fn body_of(record: &impl Record) -> Vec<u8> {
    let mut body = Vec::new();
    record.put_fields(&mut body);
    body
}

#[test]
fn every_field_of_every_kind_of_record_is_set_somewhere() {
    let records = records();
    let with_tag = |tag: u64| records.iter().filter(move |record| record.0 == tag).map(|(_, body)| body);
    let infos = || with_tag(Code::TAG).map(|body| Code::parse(body).unwrap().info);
    let lines = || with_tag(Lines::TAG).flat_map(|body| Lines::parse(body).unwrap().lines);
    let mut unset = Vec::new();
    for &(kind, tag, fields) in KINDS {
        let bodies: Vec<Vec<u8>> = match kind {
            "Line" => lines().map(|line| body_of(&line)).collect(),
            "CodeInfo" => infos().map(|info| body_of(&info)).collect(),
            "Inlined" => infos().flat_map(|info| info.inlined).map(|call| body_of(&call)).collect(),
            _ => with_tag(tag).cloned().collect(),
        };
        let missing = fields.iter().filter(|(_, is_set)| !bodies.iter().any(|body| is_set(body)));
        unset.extend(missing.map(|(field, _)| format!("{kind}::{field}")));
    }
    assert!(unset.is_empty(), "add a recording to golden/ that has {unset:?}");
}
