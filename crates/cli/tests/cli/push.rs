//! `record --push`, against a stand-in for Pyroscope.

use std::io::Write;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use tickscope_analysis::metric::Metric;
use tickscope_analysis::model::{Filter, Profile};
use tickscope_export::pprof::{Limits, RunningTotals, Sums};
use tickscope_format::Recording;
use tickscope_testkit::{Pprof, Pushed, Pyroscope, Run, in_parallel, tool, wait_until};

use crate::built;
use crate::service::Service;
use crate::synthetic::Synthetic;

#[test]
fn intervals_meet_exactly_and_add_up_to_the_recording_despite_failures() {
    in_parallel();
    let (server, scratch) = (Pyroscope::start(&[422, 429]), built("service.c"));
    scratch.write("credentials", "user:pass:word\n");
    let options = "--push-interval 1 --push-label region=eu --push-credentials-file credentials --push-header X-Scope-OrgID=7 --heap=1";
    let mut service = Service::start_in(scratch, &format!("--push {}/ {options}", server.url()));
    service.tell("keep 100");
    wait_until("two intervals have arrived", || {
        ["first 50", "churn 100"].into_iter().for_each(|line| _ = service.tell(line));
        server.count() >= 4
    });
    ["release 30", "second 100"].into_iter().for_each(|line| _ = service.tell(line));
    let ((scratch, ran), pushed) = (service.finish(), server.take());
    assert!(
        ran.stderr.contains(&format!("pushed {} profiles to {}, and dropped 0", pushed.len(), server.url())),
        "{ran:?}"
    );
    assert!(ran.stderr.matches("Trying again").count() == 1 && !ran.stderr.contains('\x1b'), "{ran:?}");
    assert!(
        pushed
            .iter()
            .all(|pushed| pushed.series == "service{region=eu}" && pushed.headers["x-scope-orgid"] == "7")
    );
    assert_eq!(pushed[0].headers["authorization"], "Basic dXNlcjpwYXNzOndvcmQ=");

    let (of_time, of_heap): (Vec<&Pushed>, Vec<&Pushed>) =
        pushed.iter().partition(|pushed| pushed.profile.types.contains(&"cpu".into()));
    for pair in of_time.windows(2).chain(of_heap.windows(2)) {
        assert_eq!(
            (pair[0].profile.time_ns + pair[0].profile.duration_ns, pair[0].until),
            (pair[1].profile.time_ns, pair[1].from)
        );
    }
    let sum = |kind: &str, name: &str| {
        pushed.iter().map(|pushed| pushed.profile.sum(kind, name) as u64).sum::<u64>()
    };
    assert_eq!(
        [sum("cpu", ""), sum("cpu", "second")],
        [scratch.folded("").total(), scratch.folded("").through(&["second"])]
    );
    assert_eq!(sum("alloc_space", ""), scratch.folded("--metric alloc-bytes").total());
    assert_eq!(
        [of_heap[0], of_heap[1]].map(|pushed| pushed.profile.sum("inuse_space", "keep")),
        [100_000; 2]
    );
}

#[test]
fn a_server_that_hangs_refuses_or_is_gone_costs_only_counted_profiles() {
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let (hanging, refusing) = (Pyroscope::start(&[0]), Pyroscope::start(&[401]));
    let cases = [
        (hanging.url(), "dropped 1"),
        (refusing.url(), "check the credentials"),
        (format!("http://{closed}"), "refused"),
    ];
    let mut services =
        cases.map(|(url, words)| (Service::start(&format!("-q --push {url} --push-interval 600")), words));
    for (service, _) in &mut services {
        service.tell("first 100");
    }
    // The samples are taken, and the rest is waiting for the servers.
    services[0].0.scratch.share();
    std::thread::scope(|scope| {
        for (service, words) in services {
            scope.spawn(move || {
                let (scratch, ran) = service.finish();
                assert!(ran.stderr.contains(words) && ran.stderr.contains("pushed 0 profiles"), "{ran:?}");
                assert!(scratch.folded("").through(&["first"]) > 0);
            });
        }
    });
}

#[test]
fn the_program_is_drained_while_the_server_hangs() {
    in_parallel();
    let server = Pyroscope::start(&[0]);
    // At this interval, the program waits for the collector whenever the rings are full.
    let mut service = Service::start(&format!("--push {} --push-interval 1 --heap=1 --no-cpu", server.url()));
    let (began, mut rounds) = (std::time::Instant::now(), 0);
    while began.elapsed().as_millis() < 2000 {
        service.tell("churn 5000");
        rounds += 1;
    }
    let (scratch, ran) = service.finish();
    assert!(ran.stderr.contains("pushed 0 profiles"), "{ran:?}");
    assert_eq!(scratch.folded("--metric alloc-objects").at_leaf("churn"), 5000 * rounds);
}

#[test]
fn tls_is_used_only_with_a_server_that_is_trusted() {
    let (Some(_), scratch) = (tool("openssl"), built("service.c")) else { return };
    let request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
    for name in ["ca", "other"] {
        scratch.shell_words(&format!("{request} -subj /CN={name} -keyout {name}.key -out {name}.pem"));
    }
    let extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    scratch.shell_words(&format!(
        "{request} -subj /CN=server {extensions} -CA ca.pem -CAkey ca.key -keyout server.key -out server.pem"
    ));
    scratch.shell_words(&format!("{request} -subj /CN=own {extensions} -keyout own.key -out own.pem"));
    let serve = |name: &str| {
        let chain = CertificateDer::from_pem_file(scratch.path(&format!("{name}.pem"))).unwrap();
        let key = PrivateKeyDer::from_pem_file(scratch.path(&format!("{name}.key"))).unwrap();
        #[allow(deprecated, reason = "the client has the same provider")]
        let config = Arc::new(
            ServerConfig::builder().with_no_client_auth().with_single_cert(vec![chain], key).unwrap(),
        );
        Pyroscope::behind(&[], move |stream| {
            Box::new(StreamOwned::new(ServerConnection::new(Arc::clone(&config)).unwrap(), stream))
        })
    };
    // Any web server answers a greeting in TLS so.
    let plain = || {
        Pyroscope::behind(&[], |mut stream| {
            let _ = stream.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n");
            Box::new(stream)
        })
    };
    let cases = [
        (serve("server"), "https://127.0.0.1", "--push-ca-file ca.pem", ""),
        (serve("server"), "https://127.0.0.1", "", ""),
        (serve("own"), "https://127.0.0.1", "--push-ca-file own.pem", ""),
        (serve("server"), "https://127.0.0.1", "--push-ca-file other.pem", "name a CA file"),
        (serve("ca"), "https://127.0.0.1", "--push-ca-file ca.pem", "basicConstraints=CA:FALSE"),
        (serve("server"), "https://localhost", "", "subjectAltName"),
        (serve("server"), "http://127.0.0.1", "", "with https://"),
        (plain(), "https://127.0.0.1", "", "with http://"),
    ];
    std::thread::scope(|scope| {
        for (server, url, words, remedy) in cases {
            let mut command = scratch
                .tickscope(&format!("record -q -o /dev/null --push {url}:{} {words} -- sh -c", server.port));
            scope.spawn(move || {
                let ran =
                    command.arg("echo first 100 | ./service; :").env("SSL_CERT_FILE", "ca.pem").succeeds();
                assert!(
                    ran.stderr.contains(remedy) && server.take().len() == usize::from(remedy.is_empty()),
                    "{url} {words}: {ran:?}"
                );
            });
        }
    });
}

#[test]
fn mistakes_are_refused_before_the_program_runs() {
    in_parallel();
    let (scratch, server) = (crate::scratch(), Pyroscope::start(&[]));
    let (url, secure) = (server.url(), server.url().replace("http", "https"));
    for (words, message) in [
        (format!("127.0.0.1:{}", server.port), "give one such as"),
        (url.replace("//", "//me:hunter2@"), "give them apart"),
        (format!("{url} --push-service a{{b"), "use only letters"),
        (format!("{url} --push-label a-b=c"), "a label's key"),
        (format!("{url} --push-label a=b,c"), "with none of"),
        (format!("{url} --push-interval 0.1"), "from 1 to 600"),
        (format!("{url} --push-credentials-file missing"), "missing"),
        (format!("{secure} --push-ca-file tickscope"), "name a PEM file"),
        (format!("{url} --push-ca-file tickscope"), "has no TLS"),
    ] {
        let ran = scratch.tickscope(&format!("record --push {words} -- touch ran")).run();
        ran.refused(2, message);
        assert!(!ran.stderr.contains("hunter2") && !scratch.path("ran").exists());
    }
}

#[test]
fn a_profile_beyond_a_server_s_limits_is_made_to_fit_with_its_total() {
    let mut recording = Synthetic::new();
    (1..=300).for_each(|count| recording.add(count, &["main", &format!("function_{count}")]));
    recording.add(1000, &[&["main"][..], &["recurse"; 50], &["leaf"]].concat());
    let recording = Recording::from_bytes(recording.bytes()).unwrap();
    let profile = Profile::build(&recording, &Filter::default(), &mut |_| {}).unwrap();
    for limits in [Limits { samples: 100, depth: 20, ..Limits::NONE }, Limits { bytes: 5000, ..Limits::NONE }]
    {
        let fitted = Pprof::parse(&Sums::of(&profile, Metric::Cpu).gzipped(limits).unwrap());
        assert!(
            fitted.samples.len() <= limits.samples
                && fitted.plain_bytes <= limits.bytes
                && fitted.deepest <= limits.depth
        );
        assert_eq!(
            ["", "leaf", "function_300", "function_1"].map(|name| fitted.sum("samples", name)),
            [46_150, 1000, 300, 0]
        );
        assert_eq!(fitted.sum("samples", "[truncated]") > 0, limits.depth == 20);
    }
}

#[test]
fn alloy_s_differences_of_successive_scrapes_fit_and_add_up_to_what_was_allocated() {
    let allocations = [
        ("load", 600),
        ("load", 1000),
        ("parse", 700),
        ("emit", 90),
        ("load", 5000),
        ("emit", 100),
        ("check", 900),
        ("emit", 120),
    ];
    for (samples, frees) in [(usize::MAX, false), (2, false), (2, true)] {
        let (mut totals, mut last_seen) = (RunningTotals::default(), std::collections::HashMap::new());
        let mut forwarded = 0;
        for count in [2, 4, 4, 7, 8] {
            let mut recording = Synthetic::with_heap();
            for (name, size) in &allocations[..count] {
                let block = recording.allocate(*size, &["main", name]);
                if frees {
                    recording.free(block);
                }
            }
            let recording = Recording::from_bytes(recording.bytes()).unwrap();
            let profile = Profile::build(&recording, &Filter::default(), &mut |_| {}).unwrap();
            let sums = Sums::of(&profile, Metric::AllocBytes);
            let scrape = Pprof::parse(&totals.gzipped(&sums, Limits { samples, ..Limits::NONE }).unwrap());
            let allocated = allocations[..count].iter().map(|(_, size)| *size as i64).sum::<i64>();
            assert_eq!(scrape.sum("inuse_space", ""), if frees { 0 } else { allocated });
            let mut sent_on = 0;
            for (identity, (_, values, _)) in scrape.identities.into_iter().zip(scrape.samples) {
                let growth = values[1] - last_seen.insert(identity, values[1]).unwrap_or(0);
                assert!(growth >= 0);
                forwarded += growth;
                sent_on += usize::from(growth != 0 || values[3] != 0);
            }
            assert!(forwarded == allocated && sent_on <= samples, "{forwarded} in {sent_on} samples");
        }
    }
}

#[test]
fn what_went_to_other_is_not_counted_again_when_its_function_gains_a_namesake() {
    let allocations = [("load", 1, 5000), ("emit", 10, 100), ("check", 20, 50), ("emit", 30, 7)];
    let mut totals = RunningTotals::default();
    for (count, samples) in [(3, 2), (4, usize::MAX)] {
        let mut recording = Synthetic::with_heap();
        for &(name, line, size) in &allocations[..count] {
            let frame = recording.guest_frame(name, line);
            recording.allocate_frames(size, &[frame]);
        }
        let recording = Recording::from_bytes(recording.bytes()).unwrap();
        let profile = Profile::build(&recording, &Filter::default(), &mut |_| {}).unwrap();
        let sums = Sums::of(&profile, Metric::AllocBytes);
        let scrape = Pprof::parse(&totals.gzipped(&sums, Limits { samples, ..Limits::NONE }).unwrap());
        let allocated = allocations[..count].iter().map(|(_, _, size)| *size as i64).sum::<i64>();
        assert_eq!(scrape.sum("alloc_space", ""), allocated);
    }
}

#[test]
fn alloy_can_tell_apart_stacks_that_differ_only_in_interpreted_frames() {
    let recording = Recording::from_bytes(crate::mixed::python().read("tickscope.tks")).unwrap();
    let filter = Filter { hide_native: true, ..Filter::default() };
    let profile = Profile::build(&recording, &filter, &mut |_| {}).unwrap();
    let scrape = Pprof::parse(&Sums::of(&profile, Metric::Cpu).gzipped(Limits::PYROSCOPE).unwrap());
    let distinct = std::collections::BTreeSet::from_iter(&scrape.identities).len();
    assert!(distinct > 1 && distinct == scrape.samples.len(), "{scrape:?}");
}

#[test]
fn alloy_is_told_to_ask_for_waits_over_an_interval() {
    let mut service = Service::start("--listen 0 --locks");
    let client = service.client();
    let (address, token) = (&client.address, &client.token);
    let answer = client.send(&format!(
        "GET /debug/pprof/block?token={token} HTTP/1.1\r\nHost: {address}\r\nUser-Agent: Alloy/v1.10.0\r\n\r\n"
    ));
    assert!(answer.status == 400 && String::from_utf8_lossy(&answer.body).contains("delta = true"));
    assert_eq!(client.get("/debug/pprof/block").status, 200);
    service.finish();
}
