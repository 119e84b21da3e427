//! Serving and pushing from C.

use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;

use tickscope_testkit::{Client, Pyroscope};

use crate::{SHARED, linked};

#[test]
fn a_c_program_serves_mounts_and_pushes_also_across_a_fork() {
    let (scratch, server) = (linked("serving.c", SHARED), Pyroscope::start(&[]));
    let mut program = scratch
        .command("./serving")
        .arg(server.url())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut said, mut rest) = (BufReader::new(program.stdout.take().unwrap()), String::new());
    let client = Client::at(&(&mut said).lines().nth(1).unwrap().unwrap());
    let answer =
        client.send(&format!("GET /profile?token={} HTTP/1.1\r\nHost: app.test\r\n\r\n", client.token));
    assert!(answer.json()["codes"].as_array().unwrap().iter().any(|code| code["name"] == "served"));
    drop(program.stdin.take());
    said.read_to_string(&mut rest).unwrap();
    assert!(
        program.wait().unwrap().success() && rest.starts_with("404 {") && rest.contains("truth dropped 0"),
        "{rest}"
    );
    let pushed = server.take();
    assert!(pushed[0].series == "c{zone=a}" && pushed[0].headers["authorization"] == "Basic bWU6c2VjcmV0");
    assert!(
        pushed[0].profile.sum("cpu", "served") > 0 && rest.contains(&format!("truth sent {}", pushed.len()))
    );
}
