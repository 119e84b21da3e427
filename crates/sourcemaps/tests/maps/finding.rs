//! Finding maps and their sources, and refusing the maps that are wrong.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::project::{Project, map};

const SOURCE: &str = "// Adds up.\nfunction total(items: number[]) {\n  return sum(items);\n}\n";
const GENERATED: &str = "/*😀*/function t(i){return s(i)}";
const MAP: &str = "/app/dist/out.js.map";
const FOUND: [&str; 1] = ["total /app/src/a.ts:2:3"];
const NOTHING: [&str; 0] = [];

fn map_to(url: &str) -> Value {
    let pairs =
        [("function", "function"), ("t(", "total"), ("i){", "items"), ("return", "return"), ("s(i)", "sum")];
    map(GENERATED, &[(url, SOURCE)], &pairs)
}

fn project(map: &Value) -> Project {
    let mut project = Project::new(GENERATED, map);
    project.write("/app/src/a.ts", SOURCE);
    project
}

fn usual() -> Project {
    project(&map_to("../src/a.ts"))
}

#[track_caller]
fn ask(project: &mut Project) -> Vec<String> {
    project.calls("t", "(i)", "s(i)")
}

#[track_caller]
fn assert_found(mut project: Project) {
    assert_eq!((ask(&mut project), project.findings()), (FOUND.map(String::from).into(), Vec::new()));
}

/// The generated names stay, with one note however often they are asked for.
#[track_caller]
fn assert_refused(mut project: Project, start_of_note: &str) {
    assert_eq!([ask(&mut project), ask(&mut project)], [NOTHING; 2]);
    let findings = project.findings();
    assert!(matches!(&findings[..], [note] if note.starts_with(start_of_note)), "{findings:?}");
}

fn data_url() -> String {
    format!(
        "data:application/json;charset=utf-8;base64,{}",
        STANDARD.encode(map_to("../src/a.ts").to_string())
    )
}

#[test]
fn sources_are_found_however_they_are_spelled() {
    for (root, url) in [
        ("", "/app/src/a.ts"),
        ("", "./../lib/../src/a.ts?v=1"),
        ("", "..\\src\\a.ts"),
        ("", "file:///app/%73rc/a.ts"),
        ("", "webpack://app/./src/a.ts"),
        ("", "webpack:///../src/a.ts?1f2e"),
        ("../src", "a.ts"),
        ("file:///app/", "src/a.ts"),
        ("webpack:///", "./src/a.ts"),
        ("", "webpack://@team/app/./src/a.ts"),
        ("/elsewhere", "/app/src/a.ts"),
    ] {
        let mut map = map_to(url);
        map["sourceRoot"] = root.into();
        println!("{root} {url}");
        assert_found(project(&map));
    }
    let mut literal = project(&map_to("../100%25 #1/a.ts"));
    literal.write("/app/100%25 #1/a.ts", SOURCE);
    assert_eq!(ask(&mut literal), ["total /app/100%25 #1/a.ts:2:3"]);
}

#[test]
fn a_text_is_recorded_only_if_the_disk_does_not_have_it() {
    let mut with_other_line_ends = usual();
    with_other_line_ends.write("/app/src/a.ts", format!("\u{feff}{}", SOURCE.replace('\n', "\r\n")));
    assert_found(with_other_line_ends);

    let mut edited = usual();
    edited.write("/app/src/a.ts", format!("\n\n{SOURCE}"));
    assert_eq!(ask(&mut edited), FOUND);
    assert_eq!(edited.found[0].text, SOURCE.as_bytes());

    for (url, shown) in
        [("../b%20c.ts", "/app/b c.ts"), ("webpack://app/./lib/b.ts", "webpack://app/lib/b.ts")]
    {
        let mut absent = project(&map_to(url));
        assert_eq!(ask(&mut absent), [format!("total {shown}:2:3")]);
        assert_eq!(absent.findings(), [format!("text of {shown}")]);
    }
}

#[test]
fn a_map_is_read_however_it_was_saved() {
    let plain = map_to("../src/a.ts");
    let mut with_nulls = plain.clone();
    with_nulls["sources"] = json!(["../src/a.ts", null]);
    (with_nulls["sourcesContent"], with_nulls["sourceRoot"]) = (json!([null]), Value::Null);
    for text in [
        format!("\u{feff}{plain}"),
        format!(")]}}'\n{plain}"),
        format!(")]}}',\n{plain:#}\n").replace('\n', "\r\n"),
        with_nulls.to_string(),
    ] {
        let mut project = usual();
        project.write(MAP, text);
        assert_found(project);
    }
}

#[test]
fn an_index_map_s_sections_are_shifted() {
    let first = map("one();", &[("/one.js", "\n\none();")], &[("one", "one")]);
    let section = |column: u32, map: Value| json!({"offset": {"line": 1, "column": column}, "map": map});
    let index = json!({"version": 3, "sections": [section(0, first), section(6, map_to("../src/a.ts"))]});
    let mut project = Project::new(&format!("\none();{GENERATED}"), &index);
    assert_eq!(ask(&mut project), FOUND);
    assert_eq!(project.calls("", "", "one"), ["(top level one.js) /one.js:1:3"]);
}

#[test]
fn a_map_is_found_where_the_script_says_or_beside_it() {
    for url in ["", "out.js.map?v=2", "gone.map", "https://maps.example/out.js.map"] {
        assert_found(Project { map_url: url.into(), ..usual() });
    }
    for url in ["../maps%20here/m.json", "file:///app/maps%20here/m.json"] {
        let mut project = Project { map_url: url.into(), ..usual() };
        let map = project.files.by_path.remove(MAP).unwrap();
        project.write("/app/maps here/m.json", map);
        assert_found(project);
    }
}

#[test]
fn a_script_that_node_has_wrapped_is_still_its_file() {
    let running = format!("(function (exports, require, module, __filename, __dirname) {{ {GENERATED}\n}});");
    assert_found(Project { running, ..usual() });
}

#[test]
fn an_inline_map_is_read_from_the_file_or_else_from_memory() {
    let percent_encoded = format!("data:application/json,{}", map_to("../src/a.ts")).replace(' ', "%20");
    for map_url in [data_url(), percent_encoded] {
        let running = format!("{GENERATED}\n//# sourceMappingURL={map_url}\r\n");
        let inline = || Project { map_url: map_url.clone(), running: running.clone(), ..usual() };
        let mut on_disk = inline();
        on_disk.write("/app/dist/out.js", running.clone());
        assert_found(on_disk);
        let mut in_memory = inline();
        in_memory.files.memory = map_url.clone().into();
        assert_found(in_memory);
    }
}

#[test]
fn a_script_that_is_no_file_has_its_sources_in_the_program_s_folder() {
    let map = map_to("webpack://app/./src/a.ts?1f2e");
    let map_url = format!("data:application/json;base64,{}", STANDARD.encode(map.to_string()));
    for script in ["webpack-internal:///./src/a.ts", "<anonymous>"] {
        let mut project = Project { script: script.into(), map_url: map_url.clone(), ..usual() };
        project.files.memory = map_url.clone().into();
        assert_found(project);
    }
}

#[test]
fn a_map_that_has_moved_in_memory_is_tried_again() {
    let mut project = Project { map_url: data_url(), ..usual() };
    let mut overwritten = data_url().into_bytes();
    overwritten[100..108].fill(0);
    for memory in [Vec::new(), vec![b'A'; 4096], overwritten] {
        project.url_address += 1;
        project.files.memory = [vec![0; project.url_address as usize], memory].concat();
        assert_eq!(ask(&mut project), NOTHING);
    }
    assert_eq!(project.findings(), ["unread /app/dist/out.js: "]);
    (project.url_address, project.files.memory) = (0, data_url().into());
    assert_found(project);
}

#[test]
fn a_map_that_is_not_there_is_noted_if_the_script_names_it() {
    let without_map = |url: &str| {
        let mut project = Project { map_url: url.into(), ..usual() };
        project.files.by_path.remove(MAP);
        project
    };
    assert_refused(without_map("out.js.map"), "missing /app/dist/out.js: expected at /app/dist/out.js.map");
    for url in ["https://maps.example/out.js.map", "//maps.example/out.js.map", "file://host/out.js.map"] {
        assert_refused(without_map(url), "remote /app/dist/out.js");
    }
}

#[test]
fn a_malformed_map_is_noted() {
    let with = |key: &str, value: Value| {
        let mut map = map_to("../src/a.ts");
        map[key] = value;
        map.to_string()
    };
    for text in [
        String::new(),
        "<html>Not found</html>".into(),
        with("file", "cut short".into())[..50].into(),
        json!({"error": "not found"}).to_string(),
        with("mappings", Value::Null),
        with("mappings", "AA".into()),
        with("mappings", "AAAg".into()),
        with("mappings", "ACAA".into()),
        with("names", json!([])),
    ] {
        let mut project = usual();
        project.write(MAP, text);
        assert_refused(project, "malformed /app/dist/out.js: ");
    }
    assert_refused(Project { map_url: "data:application/json;base64,!".into(), ..usual() }, "malformed");
}

#[test]
fn a_map_with_too_many_mappings_is_not_decoded() {
    let project = project(&json!({"version": 3, "sources": [], "mappings": "A,".repeat((16 << 20) + 1)}));
    assert_refused(project, "too-large /app/dist/out.js: past the limit of 16,777,216 mappings");
}

#[test]
fn a_stale_map_is_noted() {
    let mut rebuilt_while_running = usual();
    rebuilt_while_running.running += ";";
    assert_refused(
        rebuilt_while_running,
        "stale /app/dist/out.js: the file is not the code that was running",
    );

    for generated in [format!("\n{GENERATED}"), GENERATED.replace("/*😀*/", "")] {
        let rebuilt_without_map = Project::new(&generated, &map_to("../src/a.ts"));
        assert_refused(rebuilt_without_map, "stale /app/dist/out.js: the map was made for another build");
    }

    let mut map = map_to("../src/a.ts");
    map["sourcesContent"].take();
    let mut edited = project(&map);
    edited.write("/app/src/a.ts", format!("import 'more';\n{SOURCE}"));
    assert_refused(edited, "stale /app/dist/out.js: /app/src/a.ts has changed since the build");
}

#[test]
fn a_map_that_is_stale_only_at_its_end_is_used_for_the_rest() {
    let calls = Vec::from_iter((0..1000).map(|number| format!("call{number}();")));
    let pairs = Vec::from_iter(calls.iter().map(|call| (&**call, &**call)));
    let map = map(&calls.concat(), &[("/a.js", &calls.join("\n"))], &pairs);
    let mut project = Project::new(&calls.concat().replace("call900", "new;call900"), &map);
    assert_eq!(project.calls("", "", "call100"), ["(top level a.js) /a.js:1:101"]);
    assert_eq!(project.findings(), ["text of /a.js"]);
    assert_eq!(project.calls("", "", "call950"), NOTHING);
    assert_eq!(project.findings(), ["stale /app/dist/out.js: the map was made for another build"]);
}
