//! Code that is freed, and other code that takes its addresses. Each test edits a snapshot's text into the later code,
//! along with what is expected of it, and replays both with the same cache of names.

use std::path::Path;

use crate::support::sampler::{DEPTH_LIMIT, Sampler};
use crate::support::snapshot::Snapshot;

fn saved(name: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/snapshots").join(name)).unwrap()
}

#[track_caller]
fn check_reuse(earlier: &str, edits: &[(&str, &str)]) {
    let mut later = earlier.to_string();
    for (old, new) in edits {
        assert!(later.contains(old), "the snapshot no longer has {old}");
        later = later.replace(old, new);
    }
    let mut sampler = Sampler::new(DEPTH_LIMIT);
    for text in [earlier, &later] {
        if let Err(error) = Snapshot::parse(text).unwrap().check_with(&mut sampler, None) {
            panic!("{error}");
        }
    }
}

#[test]
fn an_internal_method_of_a_php_enum_has_the_name_of_the_enum_that_is_there_now() {
    let hash_of_name = ("8000d0ae1fc3584f", "8000d0a99efb526f");
    check_reuse(&saved("php-8.5-enum.txt"), &[("Weekday", "Holiday"), hash_of_name]);
}

#[test]
fn a_generated_luajit_chunk_has_its_own_lines_though_another_had_its_name_and_shape() {
    let earlier = saved("luajit-2.1-2025-inlined.txt").replace("cases.lua", "cases.job");
    let entry_in_line_table = ("7f8e74159a5d \"d\"", "7f8e74159a5d \"e\"");
    check_reuse(&earlier, &[entry_in_line_table, ("cases.job:100", "cases.job:101")]);
}

#[test]
fn a_c_function_has_its_own_name_though_a_lua_chunk_of_the_same_shape_called_another() {
    let function_in_its_slot = ("5619ba9dbc90 16", "5619ba9dbb00 16");
    check_reuse(&saved("lua-5.4.8.txt"), &[("gsub", "find"), function_in_its_slot]);
}

#[test]
fn a_java_method_has_its_own_class_though_an_unloaded_one_had_all_its_addresses() {
    check_reuse(&saved("java-8-c2.txt"), &[("MethodAccessorImpl", "MethodAccessorCopy")]);
}
