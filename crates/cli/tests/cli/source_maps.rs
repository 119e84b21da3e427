//! JavaScript that a compiler or a bundler made is reported by its original functions, files and lines.

use std::io::Read;
use std::process::Stdio;
use std::sync::Arc;

use serde_json::{Value, json};
use tickscope_export::Format;
use tickscope_format::Recording;
use tickscope_format::records::SourceFile;
use tickscope_recorder::catalog::Reference;
use tickscope_testkit::{Run, Scratch, in_parallel, program, tool, wait_until};
use tickscope_wire::event::Frame;

use crate::crowds::Listening;
use crate::scratch;
use crate::secrets::unpacked;
use crate::synthetic::{MS, Synthetic};

const BUNDLE: &str = "src/shop.ts --bundle --minify --outfile=dist/shop.js";
const HOT_LINE: &str = "sum += Math.sin(price * i) * rate;";

/// A folder with the sources of the shop, which a compiler has been run on.
fn shop(compiler: &str, words: &str) -> Option<Scratch> {
    let scratch = scratch();
    std::fs::create_dir(scratch.path("src")).unwrap();
    for name in ["basket.ts", "shop.ts"] {
        scratch.write(&format!("src/{name}"), std::fs::read(program(&format!("typescript/{name}"))).unwrap());
    }
    scratch.compile_with(compiler, words)?;
    Some(scratch)
}

fn node(words: &str) -> Option<String> {
    Some(format!("-- {} {words}", tool("node")?.display()))
}

/// The share of a function's ticks, with those of its calls, that are on a line.
fn share_of_line(scratch: &Scratch, words: &str, file: &str, line: u64) -> f64 {
    let ticks = |counts: &Value| counts["ticks"].as_f64().unwrap() + counts["call_ticks"].as_f64().unwrap();
    let (mut on_line, mut all) = (0.0, 0.0);
    for version in scratch.versions(words) {
        all += ticks(&version);
        for found in version["lines"].as_array().unwrap() {
            if found["file"] == json!(scratch.path(file)) && found["line"] == line {
                on_line += ticks(found);
            }
        }
    }
    on_line / all
}

#[track_caller]
fn assert_original(scratch: &Scratch) {
    let folded = scratch.folded("--hide-native");
    let whole = folded.directly(&["(top level shop.ts)", "checkOut", "Basket.total"]);
    assert!(whole > 0 && whole as f64 > 0.9 * folded.through(&["checkOut"]) as f64, "{folded}");
    folded.assert_share(whole, 0.5);
    assert!(share_of_line(scratch, "Basket.total", "src/basket.ts", 13) > 0.9);
    assert_eq!(notes(scratch), [""; 0]);
}

#[test]
fn compiled_typescript_has_its_own_names_and_lines_with_and_without_a_jit() {
    in_parallel();
    let words = "--strict --sourceMap --target es2020 --lib es2020 --skipLibCheck --module commonjs";
    let Some(scratch) = shop("tsc", &format!("src/shop.ts --outDir dist {words}")) else { return };
    for options in ["", "--jitless"] {
        scratch.record(&node(&format!("{options} dist/shop.js")).unwrap());
        assert_original(&scratch);
    }
}

#[test]
fn a_minified_bundle_is_original_in_every_export_even_without_its_sources() {
    in_parallel();
    let Some(scratch) = shop("esbuild", &format!("{BUNDLE} --sourcemap")) else { return };
    std::fs::remove_dir_all(scratch.path("src")).unwrap();
    scratch.record(&node("dist/shop.js").unwrap());
    assert_original(&scratch);
    assert!(scratch.tickscope("annotate Basket.total").succeeds().stdout.contains(HOT_LINE));
    for format in Format::ALL.map(Format::name) {
        scratch.tickscope(&format!("export --format {format} -o export")).succeeds();
        assert!(unpacked(&scratch, &scratch.read("export")).contains("Basket.total"), "{format}");
    }
    scratch.tickscope("export -f html -o page.html").succeeds();
    if let Some(lines) = scratch.browse("source", "page.html", json!("Basket.total")) {
        assert!(lines.to_string().contains(HOT_LINE), "{lines}");
    }
}

#[test]
fn a_map_that_is_only_in_memory_serves_a_live_profile() {
    in_parallel();
    let Some(scratch) = shop("esbuild", &format!("{BUNDLE} --sourcemap=inline")) else { return };
    // As a loader does, it runs compiled code under a name whose file holds something else.
    let load = "require('vm').runInThisContext(require('fs').readFileSync('dist/shop.js', 'utf8'), \
        { filename: __dirname + '/src/shop.ts' }); process.stdin.resume();";
    scratch.write("load.js", load);
    let listening = Listening::start(&scratch, &node("load.js").unwrap());
    wait_until("the live profile has the original names", || {
        let body = listening.client.get("/profile?format=folded").body;
        String::from_utf8_lossy(&body).contains(";checkOut;Basket.total")
    });
    listening.finish();
    assert_original(&scratch);
}

#[test]
fn a_dump_of_a_running_bundle_has_the_original_line() {
    in_parallel();
    let Some(scratch) = shop("esbuild", &format!("{BUNDLE} --sourcemap")) else { return };
    // The shop's first sleep lasts until the input ends.
    let load =
        "Atomics.wait = () => { console.log(); require('fs').readFileSync(0); }; require('./dist/shop.js');";
    let mut command = scratch.command(tool("node").unwrap());
    let mut shop = command.args(["-e", load]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    shop.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    let dump = scratch.tickscope(&format!("dump --pid {}", shop.id())).succeeds().stdout;
    assert!(shop.wait().unwrap().success());
    assert!(dump.lines().any(|line| line.contains("closeUp") && line.contains("shop.ts:17")), "{dump}");
}

#[test]
fn two_sleeps_on_one_minified_line_are_told_apart() {
    let Some(scratch) = shop("esbuild", &format!("{BUNDLE} --sourcemap")) else { return };
    scratch.record(&format!("--clock wall {}", node("dist/shop.js").unwrap()));
    let [first, second] = [17, 18].map(|line| share_of_line(&scratch, "closeUp", "src/shop.ts", line));
    assert!(first > 0.0 && second > first, "{first} {second}");
}

#[test]
fn a_map_from_another_build_is_noted_and_not_used() {
    in_parallel();
    let Some(scratch) = shop("esbuild", &format!("{BUNDLE} --sourcemap")) else { return };
    scratch.compile_with("esbuild", &BUNDLE.replace("--minify", "--minify-identifiers"));
    scratch.record(&node("dist/shop.js").unwrap());
    assert_eq!(scratch.folded("").through(&["checkOut"]), 0);
    let stale =
        format!("stale: {} (the map was made for another build)", scratch.path("dist/shop.js").display());
    assert!(matches!(&notes(&scratch)[..], [note] if note.contains(&stale)), "{:?}", notes(&scratch));
}

/// Adds a file, and ten samples on the second line of a function in it.
fn add_sampled(recording: &mut Synthetic, function: &str, file: SourceFile) {
    let id = recording.define(&[function, &file.path]);
    recording.uses.push(Reference::SourceFile(Arc::new(file)));
    recording.add_frames(10, &[Frame::interpreted(id as u32, 2).0]);
}

fn with_text(path: &str, text: &str) -> SourceFile {
    SourceFile { path: path.into(), text: text.into(), ..SourceFile::default() }
}

fn with_problem(path: &str, problem: &str, detail: &str) -> SourceFile {
    SourceFile { path: path.into(), text: Vec::new(), problem: problem.into(), detail: detail.into() }
}

fn notes(scratch: &Scratch) -> Vec<String> {
    let advice: Vec<String> = serde_json::from_value(scratch.quality()["advice"].take()).unwrap();
    advice.into_iter().filter(|note| note.contains("source map")).collect()
}

#[test]
fn a_recorded_text_is_shown_in_place_of_the_file_and_goes_only_with_its_samples() {
    let mut recording = Synthetic::new();
    add_sampled(&mut recording, "total", with_text("total.ts", "function total() {\n  return a < b;\n}"));
    add_sampled(&mut recording, "later", with_text("later.ts", "function later() {\n  wait();\n}"));
    let scratch = recording.save();
    scratch.write("total.ts", "edited\nsince\n");
    let listing = scratch.tickscope("annotate total").succeeds().stdout;
    assert!(listing.contains("return a < b;") && !listing.contains("since"), "{listing}");

    let whole = Recording::from_bytes(scratch.read("tickscope.tks")).unwrap();
    let part = tickscope_analysis::subset(&whole, 0..5 * MS, |_, _| Some(0)).unwrap();
    assert_eq!(Vec::from_iter(part.contents.source_files.values().map(|file| &file.path)), ["total.ts"]);

    scratch.write("other.tks", Synthetic::new().bytes());
    let said =
        |words: &str| scratch.tickscope(&format!("export -f html -o page.html {words}")).succeeds().stderr;
    assert!(!said("--no-source").contains("source file"));
    assert!(said("tickscope.tks other.tks").contains("lines of 2 source files"));
    if let Some(lines) = scratch.browse("source", "page.html", json!("total")) {
        assert_eq!(lines, json!(["return a < b;"]));
    }
}

#[test]
fn a_saved_recording_keeps_its_note() {
    let scratch = scratch();
    scratch.write("tickscope.tks", include_bytes!("../../../format/golden/version-1-source-files.tks"));
    let expected = "is missing: /app/out.js (expected at /app/out.js.map)";
    assert!(matches!(&notes(&scratch)[..], [note] if note.contains(expected)));
}

#[test]
fn each_kind_of_problem_has_one_note_which_names_the_program_s_own_files_first() {
    let mut recording = Synthetic::new();
    for path in ["/app/node_modules/a.js", "/app/node_modules/b.js", "/app/node_modules/c.js"] {
        add_sampled(&mut recording, "f", with_problem(path, "missing", ""));
    }
    add_sampled(&mut recording, "f", with_problem("/app/out.js", "missing", "expected at /app/out.js.map"));
    add_sampled(&mut recording, "f", with_problem("/app/old\x1b.js", "stale", ""));
    assert_eq!(
        notes(&recording.save()),
        [
            "Generated names and lines are shown where a source map is missing: /app/out.js (expected at /app/out.js.map), /app/node_modules/a.js, /app/node_modules/b.js and 1 other script. Put the map there, and record again.".into(),
            format!(
                "Generated names and lines are shown where a source map is stale: {}. Build again with source maps, and restart the program.",
                tickscope_text::inert("/app/old\x1b.js")
            )
        ]
    );
}
