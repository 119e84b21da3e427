//! The distribution's own programs, which are stripped and have no frame pointers.

use std::process::Stdio;

use tickscope_testkit::{Run, Sandbox, Scratch, assert_near, tool, unprivileged_tool, wait_until};

use crate::{number, scratch};

/// A walk could claim the root too early, so the stacks are also checked for where they begin.
#[track_caller]
fn assert_whole(scratch: &Scratch, expected: &[&str]) {
    let (quality, folded) = (scratch.quality(), scratch.folded(""));
    assert!(
        quality["whole_share"].as_f64().unwrap() >= 0.99 && number(&quality["samples"]) > 100,
        "{quality:#}\n{folded}"
    );
    let from_a_start = |stack: &[String]| {
        stack.iter().take(3).any(|frame| frame == "__libc_start_main")
            || stack[0].starts_with("clone")
            || stack[0].starts_with("libc.so")
    };
    folded.assert_share(folded.weight_where(from_a_start), 0.97);
    folded.assert_share(folded.through(expected), 0.3);
    assert_near("CPU time", folded.total(), number(&quality["counters"]["process_cpu_ns"]), 0.1);
}

fn check(program: &str, words: &[&str], expected: &[&str]) {
    let Some(program) = unprivileged_tool(program) else { return };
    let scratch = scratch();
    scratch.tickscope("record --rate 5000 --").arg(program).args(words).unprivileged().succeeds();
    assert_whole(&scratch, expected);
}

#[test]
fn sqlite3() {
    let query = "create table t as with recursive c(x) as (select 1 union all select x + 1 from c where x < 1000000)
        select x, hex(randomblob(8)) y from c; create index i on t(y); select count(*) from t where y like '%AB%';";
    check("sqlite3", &[":memory:", query], &["sqlite3_step"]);
}

#[test]
fn perl() {
    let script = r#"my %h; $h{$_ % 100000} .= "x" for 1..8e6; print scalar grep /1.*2/, sort keys %h"#;
    check("perl", &["-e", script], &["perl_run", "Perl_runops_standard"]);
}

#[test]
fn python3() {
    let script = "import json, re, zlib
for _ in range(40):
    text = json.dumps([{'a': str(x)} for x in range(30000)])
    json.loads(text), re.findall(r'\\d+', text), zlib.compress(text.encode())";
    check("python3", &["-c", script], &["Py_RunMain", "_PyEval_EvalFrameDefault"]);
}

#[test]
fn openssl_speed() {
    let Some(openssl) = unprivileged_tool("openssl") else { return };
    let scratch = scratch();
    // No operation can be given less than a second, so two processes share the list.
    let script = r#"speed() { "$0" speed -seconds 1 -bytes 1024 "$@"; }
        speed sha1 sha256 sha512 aes-128-cbc ghash & speed rsa2048 ecdsap256 ecdhx25519 && wait $!"#;
    scratch.tickscope("record --rate 5000 -- sh -c").arg(script).arg(openssl).unprivileged().succeeds();
    assert_whole(&scratch, &["__libc_start_main"]);
    check(
        "openssl",
        &["speed", "-seconds", "1", "-bytes", "4096", "-evp", "chacha20-poly1305"],
        &["__libc_start_main"],
    );
}

#[test]
fn redis_server() {
    let Some(server) = tool("redis-benchmark").and(unprivileged_tool("redis-server")) else { return };
    let scratch = scratch();
    let mut command = scratch.tickscope("record --rate 5000 --");
    command
        .arg(server)
        .args(["--port", "0", "--unixsocket", "redis.sock"])
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    let mut recorder = command.unprivileged().spawn().unwrap();
    wait_until("redis listens", || scratch.path("redis.sock").exists());
    let load = "-s redis.sock -q -n 300000 -P 32 -r 100000 -t set,get,lpush,sadd,zadd";
    let loaded = scratch.command("redis-benchmark").args(load.split(' ')).run();
    tickscope_testkit::signal(recorder.id(), libc::SIGTERM);
    assert!(recorder.wait().unwrap().success() && loaded.status == 0);
    assert_whole(&scratch, &["aeMain", "processCommand"]);
}
