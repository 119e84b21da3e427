//! Clients that ask nothing or read nothing neither keep a scraper out nor fill the collector's memory.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::{Child, ChildStderr, Stdio};

use tickscope_testkit::{Client, Pprof, Scratch, in_parallel, wait_until};

use crate::built;

const LARGE: &str = "/profile?format=folded&metric=alloc-objects";
/// Those of `verbose.c`.
const BLOCKS: i64 = 1024;

/// A recording that listens, of a program that ends with its input.
pub struct Listening {
    record: Child,
    _stderr: BufReader<ChildStderr>,
    pub client: Client,
}

impl Listening {
    pub fn start(scratch: &Scratch, words: &str) -> Self {
        let mut command = scratch.tickscope(&format!("record -q --listen 0 {words}"));
        let mut record = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut stderr = BufReader::new(record.stderr.take().unwrap());
        let line = (&mut stderr).lines().map(Result::unwrap).find(|line| line.contains("listening on"));
        Self { record, _stderr: stderr, client: Client::at(&line.unwrap()) }
    }

    pub fn finish(mut self) {
        assert!(self.record.wait().unwrap().success());
    }

    fn of_a_large_profile(scratch: &Scratch) -> Self {
        let listening = Self::start(scratch, "--heap=1 --no-cpu -- ./verbose");
        wait_until("all the blocks are in", || listening.scrape() == BLOCKS);
        listening
    }

    /// Returns how many of the program's blocks it has.
    #[track_caller]
    fn scrape(&self) -> i64 {
        let answer = self.client.get("/debug/pprof/heap");
        assert_eq!(answer.status, 200, "{}", answer.head);
        let samples = Pprof::parse(&answer.body).samples;
        let is_ours = |stack: &[String]| stack.last().is_some_and(|leaf| leaf.starts_with("turn_"));
        samples.iter().filter(|(stack, ..)| is_ours(stack)).map(|(_, values, _)| values[0]).sum()
    }

    /// The most memory that the collector has had resident.
    fn peak_bytes(&self) -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.record.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
    }
}

#[test]
fn a_scrape_succeeds_beside_idle_connections() {
    in_parallel();
    let scratch = built("verbose.c");
    let listening = Listening::of_a_large_profile(&scratch);
    let idle = Vec::from_iter((0..100).map(|_| listening.client.connect()));
    assert_eq!(listening.scrape(), BLOCKS);
    assert_eq!(listening.client.get("/isolates").status, 200);
    listening.finish();
    drop(idle);
}

/// It reads nothing.
fn has_an_answer(stream: &TcpStream) -> bool {
    stream.peek(&mut [0]).is_ok_and(|count| count > 0)
}

#[test]
fn a_scrape_succeeds_and_memory_is_bounded_beside_clients_that_never_read() {
    in_parallel();
    let scratch = built("verbose.c");
    let listening = Listening::of_a_large_profile(&scratch);
    let Client { address, token } = &listening.client;
    let answer_bytes = listening.client.get(LARGE).body.len();
    // That is far more than sockets hold.
    assert!(answer_bytes > 10 << 20, "{answer_bytes}");
    let before = listening.peak_bytes();

    let deaf = Vec::from_iter((0..32).map(|_| {
        let mut stream = listening.client.connect();
        write!(stream, "GET {LARGE}&token={token} HTTP/1.1\r\nHost: {address}\r\n\r\n").unwrap();
        stream.set_nonblocking(true).unwrap();
        stream
    }));
    assert_eq!(listening.scrape(), BLOCKS);
    wait_until("half have been answered", || {
        deaf.iter().filter(|stream| has_an_answer(stream)).count() >= 16
    });
    assert_eq!(listening.scrape(), BLOCKS);
    assert_eq!(listening.client.get(LARGE).body.len(), answer_bytes);

    // 32 MiB can wait to be read, and one answer more. Another is being made, in a buffer that doubles.
    let (growth, bound) = (listening.peak_bytes().saturating_sub(before), (32 << 20) + 4 * answer_bytes);
    println!("the collector's peak grew from {before} bytes by {growth}");
    assert!(growth < bound, "it grew by {growth} bytes, for answers of {answer_bytes}");
    drop(deaf);
    listening.finish();
}
