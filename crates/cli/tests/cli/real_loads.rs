//! Real software gives the same results under `record --heap` as without.

use tickscope_testkit::{Run, Scratch, in_parallel, tool};

use crate::scratch;

/// Runs a script in a new folder each way. The profile must have time and allocations of that process.
#[track_caller]
fn check(tools: &[&str], script: &str, process: &str) -> Option<String> {
    tools.iter().try_for_each(|name| tool(name).map(drop))?;
    let run = |scratch: &Scratch, mut shell: std::process::Command| {
        scratch.write("load.sh", format!("set -eu\nPATH=/usr/bin:$PATH:/usr/sbin\n{script}"));
        shell.arg("load.sh").succeeds()
    };
    let (without, with) = (scratch(), scratch());
    let plain = run(&without, without.command("sh"));
    let profiled = run(&with, with.tickscope("record -q --rate 10000 --heap=16K -- sh"));
    assert_eq!(profiled.behaviour(), plain.behaviour());
    for metric in ["cpu", "alloc-bytes"] {
        let rows = with.rows(&format!("--by process --metric {metric} -n 1000"));
        assert!(rows.iter().any(|row| row["name"].as_str().unwrap().contains(process)), "{metric}: {rows:?}");
    }
    Some(plain.stdout)
}

#[test]
fn cargo_builds_and_tests_a_package() {
    in_parallel();
    let script = "cargo new -q --vcs none --lib small && cd small
        cargo test -q --offline --lib --target-dir target | grep -o '1 passed; 0 failed'";
    // rustc has an allocator linked in, so its allocations are not seen.
    assert!(check(&["cargo"], script, "cargo").is_none_or(|said| said == "1 passed; 0 failed\n"));
}

#[test]
fn git_commits_packs_and_clones() {
    in_parallel();
    let script = "export HOME=$PWD GIT_AUTHOR_DATE='1000000000 +0000' GIT_COMMITTER_DATE='1000000000 +0000'
        git config --global user.name test && git config --global user.email test@example.com
        git init -q -b main first && cd first
        for turn in 1 2 3 4 5; do seq $turn 200000 | split -l 5000; git add .; git commit -qm $turn; done
        git gc -q --aggressive && git clone -q file://$PWD ../second && cd ../second && git fsck && git log --format=%H";
    assert!(check(&["git"], script, "git").is_none_or(|said| said.lines().count() == 5));
}

#[test]
fn a_pipeline_sorts_and_compresses() {
    in_parallel();
    let script = "seq 600000 | awk '{ print $1 * 7919 % 10007 }' | sort --parallel=2 | uniq -c | gzip | gunzip | sha256sum
        yes | head -n 2";
    assert!(check(&["awk", "gzip"], script, "sort").is_none_or(|said| said.ends_with("y\ny\n")));
}

#[test]
fn redis_saves_in_the_background_under_load() {
    let script =
        "timeout 300 redis-server --port 0 --unixsocket s --save '' --enable-debug-command local >/dev/null &
        ask() { redis-cli -s s \"$@\"; }
        until ask ping >/dev/null 2>&1; do kill -0 $!; sleep 0.02; done
        ask debug populate 100000 && ask bgsave
        redis-benchmark -s s -q -n 100000 -P 16 -t incr >/dev/null
        until ask info persistence | grep -q rdb_bgsave_in_progress:0; do kill -0 $!; sleep 0.02; done
        ask debug digest && ask shutdown nosave && wait
        redis-check-rdb dump.rdb | grep 'keys read'";
    assert!(
        check(&["redis-server", "redis-benchmark"], script, "redis")
            .is_none_or(|said| said.contains("100000 keys read"))
    );
}

#[test]
fn nginx_serves_from_workers_and_reloads() {
    in_parallel();
    let script = r#"umask 022 && seq 40000 > page.txt
        cat > nginx.conf <<END
        daemon off; worker_processes 2; pid pid; events {}
        http { access_log off; gzip on; gzip_types text/plain; gzip_comp_level 9; server { listen unix:$PWD/s; root .; }
          client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t; }
END
        timeout 300 nginx -p $PWD -e errors -c nginx.conf &
        until [ -S s ] && [ -s pid ]; do kill -0 $!; sleep 0.02; done
        fetch() { curl -sS --noproxy '*' --compressed --unix-socket s 'http://localhost/page.txt?[1-20]' | sha256sum; }
        fetch && kill -HUP $(cat pid) && sleep 0.3 && fetch && kill -QUIT $(cat pid) && wait $!
        grep -cE 'alert|crit|emerg|error' errors || true"#;
    assert!(check(&["curl", "nginx"], script, "nginx").is_none_or(|said| said.ends_with("\n0\n")));
}
