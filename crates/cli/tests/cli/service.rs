//! A recorded program that does what a test tells it, when it is told.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStderr, ChildStdout, Stdio};

use tickscope_testkit::{Client, Ran, Scratch};

pub struct Service {
    pub scratch: Scratch,
    record: Child,
    stdout: BufReader<ChildStdout>,
    stderr: BufReader<ChildStderr>,
}

impl Service {
    pub fn start(options: &str) -> Self {
        Self::start_in(crate::built("service.c"), options)
    }

    pub fn start_in(scratch: Scratch, options: &str) -> Self {
        let mut command = scratch.tickscope(&format!("record {options} -- ./service"));
        let mut record =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (stdout, stderr) =
            (BufReader::new(record.stdout.take().unwrap()), BufReader::new(record.stderr.take().unwrap()));
        Self { scratch, record, stdout, stderr }
    }

    pub fn client(&mut self) -> Client {
        let mut lines = (&mut self.stderr).lines().map(Result::unwrap);
        Client::at(&lines.find(|line| line.contains("listening on")).unwrap())
    }

    pub fn begin(&mut self, line: &str) {
        writeln!(self.record.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    /// Returns the CPU time that it took, if it says.
    pub fn tell(&mut self, line: &str) -> u64 {
        self.begin(line);
        let said = (&mut self.stdout).lines().map(Result::unwrap).take_while(|line| line != "done");
        said.filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok()).sum()
    }

    pub fn finish(mut self) -> (Scratch, Ran) {
        drop(self.record.stdin.take());
        let mut stderr = String::new();
        self.stderr.read_to_string(&mut stderr).unwrap();
        assert_eq!(self.record.wait().unwrap().code(), Some(7), "{stderr}");
        (self.scratch, Ran { status: 7, stdout: String::new(), stderr })
    }
}
