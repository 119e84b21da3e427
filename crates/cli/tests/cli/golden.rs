//! Recordings of earlier formats open with the same reports for good.
//!
//! Beside each recording in `crates/format/golden` is a JSON object of commands and what they print. Neither file may
//! change. A later release may add keys, and reword its advice.

use std::path::Path;

use serde_json::{Map, Value};
use tickscope_testkit::Run;

use crate::scratch;

#[track_caller]
fn assert_has(found: &Value, expected: &Value, place: &str) {
    match (found, expected) {
        (Value::Object(found), Value::Object(expected)) => {
            for (key, value) in expected {
                let found = found.get(key).unwrap_or_else(|| panic!("{place}.{key} is gone"));
                assert_has(found, value, &format!("{place}.{key}"));
            }
        }
        (Value::Array(found), Value::Array(expected)) if found.len() == expected.len() => {
            for (index, (found, value)) in found.iter().zip(expected).enumerate() {
                assert_has(found, value, &format!("{place}[{index}]"));
            }
        }
        _ => assert_eq!(found, expected, "{place}"),
    }
}

#[test]
fn version_1_opens_with_the_same_reports() {
    let (scratch, folder) = (scratch(), Path::new(env!("CARGO_MANIFEST_DIR")).join("../format/golden"));
    for name in [
        "version-1",
        "version-1-import",
        "version-1-windows",
        "version-1-deflated",
        "version-1-pool",
        "version-1-interpreter",
        "version-1-read-code",
        "version-1-source-files",
        "version-1-events",
        "version-1-waits",
        "version-1-memory",
        "version-1-marks",
    ] {
        let read = |extension: &str| std::fs::read(folder.join(name).with_extension(extension)).unwrap();
        scratch.write("tickscope.tks", read("tks"));
        for (command, expected) in serde_json::from_slice::<Map<String, Value>>(&read("json")).unwrap() {
            let printed = scratch.tickscope(&command).succeeds().stdout;
            let found = serde_json::from_str(&printed).unwrap_or_else(|_| printed.lines().collect());
            assert_has(&found, &expected, &format!("{name}: `{command}`"));
        }
    }
}
