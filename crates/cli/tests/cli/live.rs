//! `record --listen`.

use std::io::{Read, Write};
use std::sync::mpsc::TryRecvError;
use std::thread;

use serde_json::json;
use tickscope_testkit::{Answer, Client, Pprof, Run, assert_near, in_parallel, tool, wait_until};

use crate::service::Service;
use crate::{built, number};

fn heap(client: &Client) -> Pprof {
    Pprof::parse(&client.get("/debug/pprof/heap").body)
}

#[test]
fn the_heap_is_served_as_go_serves_it() {
    let mut service = Service::start("--listen 0 --heap=1");
    let client = service.client();
    ["keep 100", "churn 1000", "release 30"].into_iter().for_each(|line| _ = service.tell(line));
    wait_until("the frees are in", || heap(&client).sum("inuse_space", "keep") == 70_000);
    let profile = heap(&client);
    assert_eq!(profile.types, ["alloc_objects", "alloc_space", "inuse_objects", "inuse_space"]);
    let sums = |profile: &Pprof, name: &str| {
        Vec::from_iter(profile.types.iter().map(|kind| profile.sum(kind, name)))
    };
    assert_eq!(
        [sums(&profile, "keep"), sums(&profile, "churn")],
        [[100, 100_000, 70, 70_000], [1000, 100_000, 0, 0]]
    );
    assert!(profile.duration_ns == 0 && heap(&client).time_ns > profile.time_ns);

    // Whenever the difference begins, rounds of this shrink what is live by a third of what they allocate.
    let asking = thread::spawn({
        let client = client.clone();
        move || client.get("/debug/pprof/allocs?seconds=1")
    });
    for _ in 0..60 {
        ["keep 3", "release 4"].into_iter().for_each(|line| _ = service.tell(line));
        thread::sleep(std::time::Duration::from_millis(10));
    }
    let answer = asking.join().unwrap();
    let [_, allocated, _, growth] = sums(&Pprof::parse(&answer.body), "keep")[..] else { panic!() };
    assert!(
        answer.head.contains("allocs-delta") && growth < 0 && (allocated + 3 * growth).abs() <= 12_000,
        "{allocated} {growth}"
    );

    for (target, status) in
        [("heap?seconds=0", 400), ("heap?debug=1", 400), ("profile?seconds=9999", 400), ("goroutine", 404)]
    {
        let answer = client.get(&format!("/debug/pprof/{target}"));
        assert!(answer.status == status && answer.head.contains("X-Go-Pprof: 1"), "{answer:?}");
    }
    let answer =
        tickscope_testkit::Client { token: "wrong".into(), ..client.clone() }.get("/debug/pprof/heap");
    assert!(
        answer.status == 401
            && answer.head.contains("X-Go-Pprof: 1")
            && answer.body.starts_with(b"the token"),
        "{answer:?}"
    );
    let allocations = client.get("/allocations?limit=2").json();
    assert!(
        allocations["allocations"][1]["size"] == 1000 && number(&allocations["left_out"]) > 1000,
        "{allocations}"
    );
    service.finish();
}

#[test]
fn go_tool_pprof_reads_all_three_routes() {
    in_parallel();
    let (Some(go), mut service) = (tool("go"), Service::start("--listen 0 --heap=1")) else { return };
    let client = service.client();
    ["keep 2048", "churn 1000", "release 1024"].into_iter().for_each(|line| _ = service.tell(line));
    wait_until("the frees are in", || heap(&client).sum("inuse_objects", "keep") == 1024);
    let top = |service: &Service, route: &str| {
        let mut go = service.scratch.command(&go);
        go.envs([
            ("GOTOOLCHAIN", "local"),
            ("GOPROXY", "off"),
            ("PPROF_TMPDIR", "."),
            ("NO_PROXY", "127.0.0.1"),
        ]);
        let ran = go
            .args(["tool", "pprof", "-top", "-unit=kB"])
            .arg(client.url(&format!("/debug/pprof/{route}")))
            .succeeds();
        Vec::from_iter(ran.stdout.split_whitespace()).join(" ")
    };
    for (route, words) in
        [("heap", ["Type: inuse_space", "cum% 1000kB"]), ("allocs", ["Type: alloc_space", "cum% 2000kB"])]
    {
        let top = top(&service, route);
        assert!(words.iter().all(|words| top.contains(words)) && top.contains("keep"), "{top}");
    }
    service.begin("first 2000");
    let top = top(&service, "profile?seconds=1");
    assert!(top.contains("Type: cpu") && top.contains("first"), "{top}");
    service.finish();
}

#[test]
fn clients_at_once_get_whole_answers_also_when_the_program_ends() {
    let mut service = Service::start("--listen 0");
    let client = service.client();
    service.tell("first 200");
    wait_until("those samples are in", || client.get("/samples?last=0.2").json()["samples"] == json!([]));
    let (sender, answers) = std::sync::mpsc::channel();
    for _ in 0..9 {
        let (client, sender) = (client.clone(), sender.clone());
        thread::spawn(move || sender.send(client.get("/debug/pprof/profile?seconds=600")));
    }
    // Eight are waiting by the time that one is turned away.
    assert_eq!(answers.recv().unwrap().status, 503);
    let truth = service.tell("second 300");
    let (scratch, _) = service.finish();
    let recorded = scratch.folded("").through(&["second"]);
    assert_near("second", recorded, truth, 0.15);
    for answer in answers.iter().take(8) {
        let profile = Pprof::parse(&answer.body);
        assert_eq!([profile.sum("cpu", "second"), profile.sum("cpu", "first")], [recorded as i64, 0]);
        assert!(
            profile.duration_ns > truth
                && profile.samples.iter().all(|(.., labels)| labels.keys().eq(["process"]))
        );
    }
}

#[test]
fn samples_and_profiles_are_served_by_time_and_can_be_cleared() {
    let mut service = Service::start("--listen 0");
    let client = service.client();
    let settle = || {
        wait_until("the samples are in", || client.get("/samples?last=0.2").json()["samples"] == json!([]))
    };
    service.tell("first 200");
    settle();
    let between = number(&client.get("/samples").json()["until_us"]);
    let between = format!("{}.{:06}", between / 1_000_000, between % 1_000_000);
    service.tell("second 200");
    settle();
    let names = |target: &str| {
        let profile = client.get(target).json();
        ["first", "second"]
            .map(|name| profile["codes"].as_array().unwrap().iter().any(|code| code["name"] == name))
    };
    assert_eq!(
        [
            names("/profile"),
            names(&format!("/profile?to={between}")),
            names(&format!("/profile?from={between}"))
        ],
        [[true, true], [true, false], [false, true]]
    );
    let seen = client.get("/samples").json();
    let callers = std::iter::successors(seen["samples"][20]["stack"].as_u64(), |&stack| {
        seen["stacks"][stack as usize]["caller"].as_u64()
    });
    let stack = Vec::from_iter(callers.map(|stack| {
        seen["frames"][number(&seen["stacks"][stack as usize]["frame"]) as usize]["name"].as_str().unwrap()
    }));
    assert!(stack.contains(&"first") && stack.last() == Some(&"_start"), "{stack:?}");
    service.scratch.write("served.tks", client.get("/profile?format=tks").body);

    client.get("/isolates/nobody/profile").refused(404, "unknown-isolate");
    client.get("/allocations").refused(409, "not-profiled");
    client.get("/profile?metric=wall").refused(409, "not-profiled");
    client.get("/profile?format=svg").refused(400, "bad-parameter");
    client.get("/samples?form=1").refused(400, "bad-parameter");
    client.get("/clear").refused(405, "wrong-method");
    client.get("/etc/passwd").refused(404, "unknown-route");
    assert_eq!(client.ask("POST", "/clear").json(), json!({"type": "Success"}));
    assert_eq!(names("/profile"), [false, false]);

    // The page is refreshed until it has more samples, however long the browser takes to start.
    let rows = thread::scope(|scope| {
        let (_browsing, has_ended) = std::sync::mpsc::channel::<()>();
        let service = &mut service;
        scope.spawn(move || {
            while has_ended.try_recv() == Err(TryRecvError::Empty) {
                service.tell("second 100");
            }
        });
        crate::scratch().browse("live", &client.url("/"), json!(null))
    });
    assert!(rows.is_none_or(|rows| rows.to_string().contains("|second|")));
    let (scratch, _) = service.finish();
    assert_eq!(scratch.folded("served.tks").through(&["first"]), scratch.folded("").through(&["first"]));
}

#[test]
fn the_token_the_host_and_the_origin_are_checked() {
    in_parallel();
    let scratch = built("service.c");
    scratch.write("token", "\u{feff}s3cret+/=\r\n");
    let mut service =
        Service::start_in(scratch, "--listen localhost:0 --token-file token --allow-host App.example");
    let client = service.client();
    assert_eq!(client.token, "");
    let status = |target: &str, headers: &str| {
        client.send(&format!("GET {target} HTTP/1.1\r\n{}\r\n\r\n", headers.replace('|', "\r\n"))).status
    };
    for (target, headers, expected) in [
        ("/isolates", "Host: localhost:1|authorization: bearer s3cret+/=", 200),
        ("/isolates?token=s3cret%2B%2F%3D", "Host: app.example:80", 200),
        ("/isolates?token=s3cret+/=", "Host: [::1]:5|Origin: http://[::1]:5", 200),
        ("/isolates", "Host: localhost", 401),
        ("/debug/pprof/heap?token=", "Host: localhost", 401),
        ("/?token=s3cret", "Host: localhost|Authorization: Basic s3cret+/=", 401),
        ("/isolates?token=s3cret+/=", "Host: other.example", 403),
        ("/isolates?token=s3cret+/=", "Host: localhost.other.example", 403),
        ("/isolates?token=s3cret+/=", "Accept: */*", 403),
        ("/isolates?token=s3cret+/=", "Host: localhost|Origin: http://other.example", 403),
    ] {
        assert_eq!(status(target, headers), expected, "{target} {headers}");
    }
    let taken = format!("--listen {}", client.address);
    for (words, status, message) in [
        ("--listen 0.0.0.0:0 --no-token", 2, "only on loopback"),
        ("--listen 99999", 2, "give a port"),
        ("--listen 0 --token-file missing", 2, "missing"),
        ("--token x", 2, "need --listen"),
        (&taken, 1, "in use"),
    ] {
        service
            .scratch
            .tickscope(&format!("record -o other.tks {words} -- touch ran"))
            .run()
            .refused(status, message);
    }
    assert!(!service.scratch.path("ran").exists() && !service.scratch.path("other.tks").exists());
    assert!(!service.finish().1.stderr.contains("s3cret"));
}

#[test]
fn requests_are_limited_in_size_time_and_number() {
    in_parallel();
    let mut service = Service::start("--listen 0 --no-token");
    let client = service.client();
    let slow = Vec::from_iter((0..32).map(|_| client.connect()));
    slow.iter().for_each(|mut stream| stream.write_all(b"GET / HT").unwrap());
    assert_eq!(client.get("/isolates").status, 200);
    assert!(service.tell("first 50") > 0);
    // The oldest gave way, with no answer.
    let (mut slow, mut answer) = (slow.into_iter(), Vec::new());
    let _ = slow.next().unwrap().read_to_end(&mut answer);
    assert_eq!(answer, b"");
    slow.for_each(|stream| Answer::read(stream).refused(408, "too-slow"));
    client.get(&format!("/{}", "a".repeat(20_000))).refused(431, "too-large");
    client.send("\x16\x03\x01\x02\0").refused(400, "bad-request");
    service.finish();
}
