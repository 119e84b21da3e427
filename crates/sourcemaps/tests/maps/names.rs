//! Which function a place is given to.

use crate::project::{Project, map};

/// The name of the function in which the word `HERE` is, and its first line.
#[track_caller]
fn function_around(source: &str) -> String {
    let mut project = Project::new("x", &map("x", &[("/a.tsx", source)], &[("x", "HERE")]));
    let call = project.calls("", "", "x").remove(0);
    call.rsplit_once(':').unwrap().0.replace(" /a.tsx", "")
}

#[test]
fn functions_are_named_as_they_are_written() {
    for (source, expected) in [
        ("export async function* walk<T extends { a: 1 }>(\n  a: T,\n): Gen<{ b: T }> { HERE }", "walk:1"),
        ("function over(a: string): void\nfunction over(a) { HERE }", "over:2"),
        ("function make(): (a: number) => void { HERE }", "make:1"),
        ("function shape(): { a: number } { if (a) { for (;;) { HERE } } }", "shape:1"),
        ("const typed: Map<A, (b: B) => C> = async <T,>(a: T): Promise<T> => { HERE }", "typed:1"),
        ("const curried = (a): ((b: B) => C) =>\n b => HERE", "(anonymous a.tsx:2):2"),
        ("const outer = (): () => void => { HERE }", "outer:1"),
        ("let one = 1, short = x => x ? HERE : 0", "short:1"),
        ("const short = x => x\nHERE", "(top level a.tsx):1"),
        ("function f() { const set = a =>\n (b = a)\n return HERE }", "f:1"),
        ("function f() { a = b ? c(d) : e!\n if (a) { HERE } }", "f:1"),
        ("const rest = (): ((...all: A) => B) => { HERE }", "rest:1"),
        ("Shape.prototype.area = function () { HERE }", "Shape.area:1"),
        ("module.exports.run ??= function () { HERE }", "run:1"),
        ("export default function () { HERE }", "default:1"),
        ("x = { a: 1, 'b-c': () => HERE }", "b-c:1"),
        ("x = { async *items(a) { HERE } }", "items:1"),
        ("x = a ? b : () => HERE", "(anonymous a.tsx:1):1"),
        ("function f() {\n list.map(a => a).sort(function () { HERE }) }", "(anonymous a.tsx:2):2"),
        ("class A<T = {}> extends mix(B) { constructor(private a: T) { HERE } }", "A:1"),
        ("class A { a = 1\n static async #load<T>(a) { HERE } }", "A.#load:2"),
        ("class A { catch(a) { HERE } }", "A.catch:1"),
        ("class A { get size(): number { HERE } }", "A.get size:1"),
        ("class A { [Symbol.iterator]() { HERE } }", "A.[Symbol.iterator]:1"),
        ("class A { private click?: Handler = (e) => { HERE } }", "A.click:1"),
        ("const B = class { run() { HERE } }", "B.run:1"),
        ("function größe() { HERE }", "größe:1"),
    ] {
        assert_eq!(function_around(source), expected, "{source}");
    }
}

#[test]
fn brackets_in_strings_comments_and_markup_do_not_end_a_function() {
    for inside in [
        r#"a = "}\"" + '}😀';"#,
        "// }\n /* } */",
        "a = /[/}]\\/}/g; b = a / 2 + (() => {})() / 3;",
        "a = `}${ { a: `}` }.a }\\`}`;",
        "a = <p>Don't :) {list.map(x => <b>it's</b>)} https://a.example {1\n}</p>;",
    ] {
        assert_eq!(function_around(&format!("function f() {{ {inside} HERE }}")), "f:1", "{inside}");
        assert_eq!(
            function_around(&format!("function f() {{ {inside} }} HERE")),
            "(top level a.tsx):1",
            "{inside}"
        );
    }
}

#[test]
fn any_piece_of_a_text_can_be_searched() {
    let text = "class A<T> { 'é'(a): `${b}` { x = /[/]/ ? (c): d => <e f={g => h}/> : \"\\\n\" } } y.z ||= function* () {}";
    let cuts = Vec::from_iter(text.char_indices().map(|(offset, _)| offset));
    for (index, &start) in cuts.iter().enumerate() {
        for &end in &cuts[index..] {
            let source = format!("HERE;{}", &text[start..end]);
            assert_eq!(function_around(&source), "(top level a.tsx):1", "{source}");
            function_around(&format!("{} HERE", &text[start..end]));
        }
    }
}

const MAIN: &str =
    "function compute(count) {\n  const inner = () => 7;\n  return helper(count) * LIMIT;\n}\nstart();";
const UTIL: &str = "const LIMIT = 100;\nexport function helper(value) {\n  return value + 1;\n}\nprepare();";
const BUNDLE: &str =
    "var h=function(z){made()};p();function c(n){const i=()=>7;return(n+1)*100}s();function g(y){late()}";

fn bundle() -> Project {
    let pairs = [
        ("p()", "prepare"),
        ("function c", "function compute"),
        ("c(n)", "compute"),
        ("n){", "count"),
        ("i=", "inner"),
        ("()=>", "() =>"),
        ("7;", "7;"),
        ("return", "return helper"),
        ("n+1", "value + 1"),
        ("100", "100"),
        ("s()", "start"),
    ];
    Project::new(BUNDLE, &map(BUNDLE, &[("../main.js", MAIN), ("../util.js", UTIL)], &pairs))
}

#[test]
fn inlined_and_concatenated_code_goes_to_its_own_file() {
    let mut project = bundle();
    assert_eq!(project.calls("c", "(n){", "(n){"), ["compute /app/main.js:1:1"]);
    assert_eq!(project.calls("c", "(n){", "()=>"), ["compute /app/main.js:1:2"]);
    assert_eq!(project.calls("i", "()=>", "7;"), ["inner /app/main.js:2:2"]);
    assert_eq!(project.calls("c", "(n){", "+1"), ["compute /app/main.js:1:0", "helper /app/util.js:2:3"]);
    assert_eq!(project.calls("c", "(n){", "100"), ["compute /app/main.js:1:3"]);
    assert_eq!(project.calls("", "", "p()"), ["(top level util.js) /app/util.js:1:5"]);
    assert_eq!(project.calls("", "", "s()"), ["(top level main.js) /app/main.js:1:5"]);
    assert_eq!(project.findings(), ["text of /app/main.js", "text of /app/util.js"]);
}

#[test]
fn code_that_a_tool_made_up_keeps_its_name() {
    let mut project = bundle();
    assert_eq!(project.calls("h", "(z)", "made"), [""; 0]);
    assert_eq!(project.calls("g", "(y)", "late"), [""; 0]);
}

#[test]
fn a_module_s_wrapper_is_not_the_module_s_first_function() {
    let generated = "w((e)=>{function c(n){}s()})";
    let pairs =
        [("(e)", "function compute"), ("function c", "function compute"), ("n){", "count"), ("s()", "start")];
    let mut project = Project::new(generated, &map(generated, &[("/main.js", MAIN)], &pairs));
    assert_eq!(project.calls("", "(e)", "s()"), ["(top level main.js) /main.js:1:5"]);
    assert_eq!(project.calls("c", "(n)", "{}"), ["compute /main.js:1:1"]);
}

#[test]
fn without_the_original_text_names_come_from_the_map() {
    let mut project = bundle();
    let mut json: serde_json::Value =
        serde_json::from_slice(&project.files.by_path["/app/dist/out.js.map"]).unwrap();
    json["sourcesContent"].take();
    project.write("/app/dist/out.js.map", json.to_string());
    assert_eq!(project.calls("c", "(n){", "return"), ["compute /app/main.js:1:3"]);
    assert_eq!(project.calls("i", "()=>", "7;"), ["inner /app/main.js:2:2"]);
    assert_eq!(project.calls("", "()=>", "7;"), ["(anonymous main.js:2) /app/main.js:2:2"]);
    assert_eq!(
        project.calls("c", "(n){", "+1"),
        ["compute /app/main.js:1:0", "(inlined from util.js) /app/util.js:0:3"]
    );
    assert_eq!(project.findings(), [""; 0]);
}

#[test]
fn a_call_just_after_a_function_s_end_is_not_in_that_function() {
    let generated = "function c(n){return function(){return 7}()}(()=>{n+1})();";
    let pairs =
        [("function c", "function compute"), ("function()", "() =>"), ("7}", "7;"), ("n+1", "value + 1")];
    let mut project =
        Project::new(generated, &map(generated, &[("/main.js", MAIN), ("/util.js", UTIL)], &pairs));
    assert_eq!(project.calls("c", "(n)", "()}"), ["compute /main.js:1:0"]);
    assert_eq!(project.calls("", "", "();"), ["(top level util.js) /util.js:1:0"]);
}

#[test]
fn a_map_of_whole_lines_still_tells_a_callback_from_its_caller() {
    let source = "function rank(all: Order[]) {\n  return all.sort((a, b) => a - b);\n}";
    let generated = "function rank(all) {\n    return all.sort((a, b) => a - b);\n}";
    let pairs = [("function", "function"), ("    return", "  return")];
    let mut project = Project::new(generated, &map(generated, &[("/a.ts", source)], &pairs));
    assert_eq!(project.calls("rank", "(all)", "sort"), ["rank /a.ts:1:2"]);
    assert_eq!(project.calls("", "(a, b)", "- b"), ["(anonymous a.ts:2) /a.ts:2:2"]);
}
