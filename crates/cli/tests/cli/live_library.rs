//! Serving and pushing from the library.

use serde_json::{Value, json};
use tickscope::{Class, Format, Heap, Isolate, Listen, Options, Push, Routes};
use tickscope_testkit::{Client, Folded, Pprof, Pyroscope, burn};

use crate::{named, number};

#[track_caller]
fn ask(routes: &Routes, method: &str, target: &str) -> (u16, Value) {
    let response = routes.respond(method, target);
    assert!(response.headers().any(|header| header == ("Content-Type", "application/json")));
    (response.status(), serde_json::from_slice(response.body()).unwrap())
}

#[test]
fn mounted_routes_answer_for_each_isolate() {
    let _turn = crate::scratch().alone();
    let session = Options::new().heap_interval(1).window_per_isolate(10_000).start().unwrap();
    let ([busy, other, idle], heap) = (["a/b c", "other", "idle"].map(Isolate::new), Heap::new());
    for (isolate, address, class) in
        [(&busy, 0x1000, "Point"), (&busy, 0x2000, "Line"), (&other, 0x3000, "Point")]
    {
        let _inside = isolate.enter();
        burn(60);
        heap.allocated(address, 48, Class::new(class), 0);
    }
    let routes = session.routes().unwrap();
    heap.freed(0x2000);
    let get = |target: &str| ask(&routes, "GET", target).1;
    let isolates = get("/isolates")["isolates"].as_array().unwrap().clone();
    let samples = |name: &str| number(&named(&isolates, name)["samples"]);
    assert!(samples("a/b c") > 0 && samples("other") > 0 && samples("idle") == 0, "{isolates:?}");
    assert_eq!(samples("a/b c"), session.snapshot().unwrap().isolate(busy.id()).unwrap().sample_count());
    let by_id = format!("/isolates/{}/profile", named(&isolates, "a/b c")["id"].as_str().unwrap());
    assert_eq!(
        [&get(&by_id)["samples"], &get("/isolates/a%2Fb%20c/profile")["samples"]],
        [samples("a/b c"); 2]
    );
    assert!(
        get("/isolates/other/samples")["samples"]
            .as_array()
            .unwrap()
            .iter()
            .all(|sample| sample["isolate"] == "other")
    );
    let traces = |target: &str| {
        Vec::from_iter(
            get(target)["allocations"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|block| !block["class"].is_null())
                .map(|block| json!([block["class"], block["freed_us"].is_u64()])),
        )
    };
    assert_eq!(traces("/isolates/a%2Fb%20c/allocations"), [json!(["Point", false]), json!(["Line", true])]);
    assert_eq!(traces("/allocations?class=Point").len(), 2);
    let of_heap = Pprof::parse(routes.respond("GET", "/debug/pprof/allocs").body());
    let sum = |profile: &Pprof, kind: usize| {
        profile
            .samples
            .iter()
            .filter(|(.., labels)| labels.contains_key("class"))
            .map(|(_, values, _)| values[kind])
            .sum::<i64>()
    };
    assert_eq!([sum(&of_heap, 1), sum(&of_heap, 3)], [144, 96]);

    assert_eq!(ask(&routes, "POST", "/isolates/other/clear").0, 200);
    assert_eq!([&get("/isolates/other/profile")["samples"], &get(&by_id)["samples"]], [0, samples("a/b c")]);
    let live = |target: &str| {
        sum(
            &Pprof::parse(
                routes.respond("GET", &format!("{target}/profile?format=pprof&metric=live-bytes")).body(),
            ),
            3,
        )
    };
    assert_eq!([live(""), live("/isolates/other")], [96, 48]);
    let refusal = |target: &str| {
        let (status, error) = ask(&routes, "GET", target);
        format!("{status} {}", error["code"].as_str().unwrap())
    };
    let twin = Isolate::new("other");
    assert_eq!(refusal("/isolates/other/profile"), "400 ambiguous-isolate");
    assert_eq!(refusal("/isolates/1-1/samples"), "404 unknown-isolate");
    session.pause().unwrap();
    assert_eq!(refusal("/isolates/idle/profile"), "409 not-profiled");
    drop((twin, idle, session));
    assert_eq!(refusal("/isolates"), "409 not-profiled");
}

#[test]
fn a_server_s_own_work_is_not_in_the_profile_and_its_port_closes_with_it() {
    let scratch = crate::scratch().alone();
    let session = Options::new().start().unwrap();
    let server = session.listen(Listen::on(0)).unwrap();
    let client = Client::at(server.url());
    burn(100);
    assert!(server.address().ip().is_loopback() && client.get("/").body.starts_with(b"<!doctype html>"));
    drop(server);
    assert!(std::net::TcpStream::connect(&client.address).is_err());
    session.stop().unwrap().save(scratch.path("tickscope.tks")).unwrap();
    assert!(scratch.rows("--by thread").iter().all(|thread| thread["name"] != "tickscope-http"));
    assert_eq!(scratch.quality()["counters"]["blocked_ns"], 0);
}

#[test]
fn what_is_pushed_is_what_the_session_has_and_every_format_can_be_written() {
    let (_turn, server) = (crate::scratch().alone(), Pyroscope::start(&[]));
    let (session, isolate) = (Options::new().start().unwrap(), Isolate::new("tenant"));
    let push = Push::to(server.url(), "lib")
        .label("zone", "a")
        .bearer_token("t")
        .interval(std::time::Duration::from_secs(1));
    let pusher = session.push(push).unwrap();
    {
        let _inside = (isolate.enter(), tickscope::label("request-id", "7"));
        while server.count() == 0 {
            burn(50);
        }
        burn(50);
    }
    let profile = session.stop().unwrap();
    let (counts, pushed) = (pusher.stop(), server.take());
    assert!(counts.sent >= 2 && counts.sent as usize == pushed.len() && counts.dropped == 0, "{counts:?}");
    assert!(pushed[0].series == "lib{zone=a}" && pushed[0].headers["authorization"] == "Bearer t");
    let labelled = pushed
        .iter()
        .flat_map(|pushed| &pushed.profile.samples)
        .filter(|(.., labels)| labels.contains_key("request_id") && labels.contains_key("isolate"));
    let written = |format: Format| {
        let mut bytes = Vec::new();
        profile.isolate(isolate.id()).unwrap().export(format, &mut bytes).unwrap();
        String::from_utf8(bytes).unwrap()
    };
    assert_eq!(
        labelled.map(|(_, values, _)| values[1] as u64).sum::<u64>(),
        Folded::parse(&written(Format::Folded)).total()
    );
    for format in
        [Format::Chrome, Format::Cpuprofile, Format::Speedscope, Format::Firefox, Format::ProfileJson]
    {
        assert!(serde_json::from_str::<Value>(&written(format)).is_ok() && written(format).contains("burn"));
    }
    assert!(written(Format::Html).starts_with("<!doctype html>"));
}
