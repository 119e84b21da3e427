//! A runtime's machinery is folded into the code that it serves.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use tickscope_testkit::{Pprof, Run, Scratch, tool, wait_until};

use crate::mixed::{Mixed, python};
use crate::service::Service;
use crate::synthetic::{MS, Synthetic};
use crate::{named, number};

fn stacks(scratch: &Scratch, words: &str) -> Vec<String> {
    let printed = scratch.tickscope(&format!("export -f folded {words}")).succeeds().stdout;
    let mut lines = Vec::from_iter(printed.lines().map(String::from));
    lines.sort();
    lines
}

fn folded(scratch: &Scratch) -> Vec<String> {
    stacks(scratch, "--metric samples --hide-runtime")
}

#[test]
fn an_interpreter_folds_into_its_callers_while_extensions_libc_and_start_up_stay() {
    let scratch = python();
    assert_eq!(
        folded(&scratch),
        [
            "_start;__libc_start_main;main;Py_RunMain;PyDict_GetItem 10",
            "main;work 60",
            "main;work;memcmp 5",
            "main;work;scan_once 15",
            "main;work;scan_once;hook 10",
        ]
    );
    assert_eq!(stacks(&scratch, "--metric alloc-bytes --hide-runtime"), ["main;work 1000"]);
    assert_eq!(scratch.rows("--leaks")[0]["frames"][0]["line"], 7);

    let [report, unfolded] =
        ["", "--show-runtime"].map(|words| scratch.report(&format!("--metric samples {words}")));
    assert_eq!([&report["total"], &report["folded"], &unfolded["total"]], [100, 43, 100]);
    assert!(unfolded["folded"].is_null());
    let work = |report: &serde_json::Value| {
        let row = named(report["rows"].as_array().unwrap(), "work");
        [number(&row["self"]), number(&row["total"])]
    };
    assert_eq!([work(&report), work(&unfolded)], [[60, 90], [20, 90]]);
    let line = "Folded   the runtime's own frames (43.0%) into their callers; --show-runtime unfolds them\n";
    assert!(scratch.tickscope("report").succeeds().stdout.contains(line));
    for words in ["--show-runtime", "--hide-native", "--ignore work"] {
        assert!(
            !scratch.tickscope(&format!("report {words}")).succeeds().stdout.contains("Folded"),
            "{words}"
        );
    }
    assert_eq!(
        stacks(&scratch, "--metric samples --hide-native"),
        ["[native code] 10", "main;work 80", "main;work;hook 10"]
    );
}

#[test]
fn every_export_but_folded_stacks_folds_unless_it_is_told_not_to() {
    let scratch = python();
    let has_loop = |words: &str| {
        scratch.tickscope(&format!("export {words}")).succeeds().stdout.contains("_PyEval_EvalFrameDefault")
    };
    assert!(has_loop("-f folded"));
    for format in ["flamegraph", "chrome", "cpuprofile", "speedscope", "firefox", "profile-json"] {
        let words = format!("-f {format}");
        assert_eq!(
            [has_loop(&words), has_loop(&format!("{words} --show-runtime"))],
            [false, true],
            "{format}"
        );
    }
    for (words, in_loop) in [("", 0), ("--show-runtime", 90)] {
        let ran = scratch.tickscope(&format!("export -f pprof -o out {words}")).succeeds();
        let pprof = Pprof::parse(&scratch.read("out"));
        assert_eq!(
            [pprof.sum("samples", "work"), pprof.sum("samples", "_PyEval_EvalFrameDefault")],
            [90, in_loop]
        );
        assert_eq!(ran.stderr.contains("--show-runtime unfolds them"), in_loop == 0);
    }
    let diff = |words: &str| {
        scratch.tickscope(&format!("diff tickscope.tks tickscope.tks {words}")).succeeds().stdout
    };
    assert!(diff("").contains("--show-runtime unfolds them") && !diff("--json").contains("cfunction_call"));
    assert!(diff("--json --show-runtime").contains("cfunction_call"));
}

#[test]
fn a_folded_function_is_still_found_by_name() {
    let scratch = python();
    assert_eq!(scratch.report("--focus PyObject_Call")["total"], 10 * MS);
    assert_eq!(scratch.report("--ignore cfunction_call")["total"], 75 * MS);
    // This one is also in a stack that is not folded, which has only a part of its time.
    assert_eq!(scratch.rows("--callers=PyDict_GetItem")[0]["total"], 55 * MS);
    assert_eq!(scratch.versions("PyDict_GetItem")[0]["ticks"], 40);
    let ran = scratch.tickscope("annotate EvalFrame").succeeds();
    assert!(ran.stdout.starts_with("_PyEval_EvalFrameDefault") && ran.stderr.contains("part of the runtime"));
    assert_eq!(scratch.rows("--callers=scan_once")[1]["name"], "work");
}

#[test]
fn annotate_lists_guest_source_in_order_with_the_interpreter_s_time_on_its_line() {
    let scratch = python();
    assert_eq!(
        scratch.tickscope("annotate").succeeds().stdout,
        "\
work  interpreted · app.py
60.0% (60.0 ms, 60 ticks) of the profile is in its own code, and 30.0% (30.0 ms, 30 ticks) in its callees

          Self    In callees
                              app.py:5  total = 0
                              app.py:6  for item in items:
  44.4%     40   5.6%      5  app.py:7      total += table[item]
  22.2%     20                app.py:8      total += 1
                27.8%     25  app.py:9  return json.loads(text, object_hook=hook)

Folded the runtime's own frames (43.0%) into their callers; --show-runtime unfolds them.
"
    );
    assert!(
        scratch.tickscope("annotate main --in app.py").succeeds().stdout.contains("90  app.py:2      work()")
    );
    let hottest = &scratch.rows("--by line")[0];
    assert_eq!([&hottest["line"], &hottest["self"]], [7, 40 * MS]);
}

#[test]
fn workers_share_one_listing_and_only_those_with_an_interpreter_that_was_read_are_folded() {
    let mut mixed = Mixed::new(Synthetic::new());
    let stack = "ruby3.1!main;ruby3.1!vm_exec;App.run@app.rb:3;ruby3.1!rb_ary_push";
    for (pid, refusal) in [(20, Some("")), (21, Some("")), (22, Some("it is too old")), (23, None)] {
        mixed.process(pid);
        if let Some(refusal) = refusal {
            mixed.interpreter("Ruby", "ruby3.1", refusal);
        }
        mixed.add(pid.into(), stack);
    }
    let scratch = mixed.synthetic.save();
    assert_eq!(folded(&scratch), ["App.run 41", "main;vm_exec;App.run;rb_ary_push 45"]);
    let versions = scratch.versions("run");
    assert_eq!((versions.len(), &versions[0]["ticks"], &versions[0]["pid"]), (1, &json!(41), &json!(null)));
}

#[test]
fn a_host_s_own_functions_stay_on_both_sides_of_an_interpreter_that_is_linked_into_it() {
    let mut mixed = Mixed::new(Synthetic::new());
    mixed.interpreter("Lua", "lua-server", "");
    let serve = "libc.so.6!__libc_start_main;lua-server!main;lua-server!serve";
    let handle = format!("{serve};lua-server!lua_pcallk;lua-server!luaV_execute.cold;handle@a.lua:1");
    mixed.add(1, serve);
    mixed.add(2, &format!("{serve};lua-server!lua_pcallk"));
    mixed.add(3, &format!("{handle};lua-server!luaH_get"));
    mixed.add(
        4,
        &format!("{handle};lua-server!luaD_precall;lua-server!lua_get_user;lua-server!lua_pushstring"),
    );
    mixed.add(5, &format!("{handle};lua-server!luaD_precall;lua-server!"));
    mixed.add(6, &format!("{handle};other.so!luaH_get"));
    assert_eq!(
        folded(&mixed.synthetic.save()),
        [
            "__libc_start_main;main;serve 1",
            "__libc_start_main;main;serve;handle 3",
            "__libc_start_main;main;serve;handle;[native lua-server+0xa000-0xa001] 5",
            "__libc_start_main;main;serve;handle;luaH_get 6",
            "__libc_start_main;main;serve;handle;lua_get_user 4",
            "__libc_start_main;main;serve;lua_pcallk 2",
        ]
    );
}

fn add_node_java_and_dart(mixed: &mut Mixed) {
    let turn = "libc.so.6!__libc_start_main;node!node::Start(int, char**);node!uv_run;node!llhttp_execute;\
        Builtin:JSEntry#builtin;turn#optimized";
    mixed.add(
        1,
        &format!("{turn};Builtin:CEntry#builtin;node!PushAllRegistersAndIterateStack;node!v8::internal::Scavenge();node!std::sort<int>()"),
    );
    mixed.add(2, &format!("{turn};node!node::Zlib::Write();node!deflate;node!longest_match"));
    mixed.add(3, &format!("{turn};node!node::crypto::Hash();node!SHA256_Update"));
    mixed.add(4, &format!("{turn};addon.node!Add(int, v8::Local<v8::Value>)"));
    mixed.add(5, &format!("{turn};Builtin:InterpreterEntryTrampoline#builtin;Builtin:Add#builtin"));
    mixed.add(6, "libc.so.6!start_thread;node!v8::internal::Compile()");

    mixed.process(20);
    let main =
        "libc.so.6!start_thread;libjli.so!JavaMain;libjvm.so!JavaCalls::call;call_stub#builtin;A.main#C2";
    mixed.add(7, &format!("{main};_new_array_Java#builtin;libjvm.so!"));
    mixed.add(8, &format!("{main};libzip.so!Java_deflate;libz.so.1!deflate"));

    mixed.process(30);
    let main = "libc.so.6!start_thread;dartvm!dart::ThreadStart;InvokeDartCode#unoptimized;main#unoptimized";
    mixed.add(9, &format!("{main};AllocateArray#unoptimized;dartvm!void dart::Store<int>"));
    mixed.add(
        10,
        &format!("{main};::_main_<anonymous closure>#builtin;Tree.add#unoptimized;[Stub] Allocate#builtin"),
    );
}

#[test]
fn node_java_and_dart_are_known_by_their_code_unless_they_link_the_library() {
    let mut mixed = Mixed::new(Synthetic::new());
    add_node_java_and_dart(&mut mixed);
    assert_eq!(
        folded(&mixed.synthetic.save()),
        [
            "A.main 7",
            "A.main;Java_deflate;deflate 8",
            "main 9",
            "main;::_main_<anonymous closure>;Tree.add 10",
            "start_thread;v8::internal::Compile() 6",
            "turn 1",
            "turn;Add(int, v8::Local<v8::Value>) 4",
            "turn;Builtin:InterpreterEntryTrampoline 5",
            "turn;SHA256_Update 3",
            "turn;deflate;longest_match 2",
        ]
    );
    let mut mixed = Mixed::new(Synthetic::with(|start| start.origin = "library".into()));
    add_node_java_and_dart(&mut mixed);
    let scratch = mixed.synthetic.save();
    assert_eq!(folded(&scratch), stacks(&scratch, "--metric samples"));
}

/// For each line that it reads it parses JSON, which V8 does in C++, and compresses it.
const NODE_SERVICE: &str = r#"
const text = JSON.stringify(Array.from({ length: 20000 }, (_, id) => ({ id })));
function work() {
  for (let round = 0; round < 20; round++) require("zlib").deflateSync(JSON.stringify(JSON.parse(text)));
}
process.stdin.on("data", () => { work(); console.log("done"); }).on("end", () => process.exit(7));
"#;

#[test]
fn node_is_folded_on_the_live_routes_and_in_the_summary() {
    let Some(node) = tool("node") else { return };
    for (option, is_shown) in [("", false), ("--show-runtime", true)] {
        let scratch = crate::scratch();
        scratch.write("service", format!("#!{}\n{NODE_SERVICE}", node.display()));
        std::fs::set_permissions(scratch.path("service"), std::fs::Permissions::from_mode(0o755)).unwrap();
        let mut service = Service::start_in(scratch, &format!("--listen 0 --heap=4K {option}"));
        let client = service.client();
        // Only scripts reach the parser, so it is in no stack that stays as it was.
        let parser = "JsonParse";
        let text = |target: &str| String::from_utf8(client.get(target).body).unwrap();
        wait_until("zlib is sampled under JavaScript", || {
            service.tell("work");
            let folded = text("/profile?format=folded&runtime=hide");
            folded.lines().any(|line| line.contains(";work;") && line.contains(";deflate;"))
                && text("/samples?runtime=show").contains(parser)
        });
        let under_work =
            |target: &str| text(target).lines().any(|line| line.contains(";work;") && line.contains(parser));
        assert!(under_work("/profile?format=folded") && !under_work("/profile?format=folded&runtime=hide"));
        for route in ["/profile?", "/samples?"] {
            let has_parser = ["", "runtime=show", "runtime=hide"]
                .map(|query| text(&format!("{route}{query}")).contains(parser));
            assert_eq!(has_parser, [is_shown, true, false], "{route}");
        }
        let under_entry = |query: &str| {
            let pprof = Pprof::parse(&client.get(&format!("/debug/pprof/allocs{query}")).body);
            assert!(pprof.sum("alloc_space", "work") > 0);
            pprof.sum("alloc_space", "Builtins_JSEntry") >= pprof.sum("alloc_space", "work")
        };
        assert_eq!(["", "?runtime=show"].map(under_entry), [is_shown, true]);
        client.get("/profile?runtime=yes").refused(400, "bad-parameter");
        let (_, ran) = service.finish();
        assert_eq!(
            ran.stderr.contains("`tickscope report --show-runtime` unfolds them"),
            !is_shown,
            "{ran:?}"
        );
    }
}
