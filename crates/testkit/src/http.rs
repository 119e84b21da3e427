//! A client that sends just what it is told to, to a server that the test started.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::Value;

#[derive(Clone)]
pub struct Client {
    pub address: String,
    pub token: String,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub head: String,
    pub body: Vec<u8>,
}

impl Client {
    /// From a line that ends in the viewer's address.
    #[track_caller]
    pub fn at(line: &str) -> Self {
        let (_, url) = line.trim().split_once("http://").unwrap_or_else(|| panic!("no address in '{line}'"));
        let (address, query) = url.split_once('/').expect("a path");
        Self { address: address.into(), token: query.trim_start_matches("?token=").into() }
    }

    pub fn url(&self, path: &str) -> String {
        format!(
            "http://{}{path}{}token={}",
            self.address,
            if path.contains('?') { '&' } else { '?' },
            self.token
        )
    }

    #[track_caller]
    pub fn get(&self, target: &str) -> Answer {
        self.ask("GET", target)
    }

    #[track_caller]
    pub fn ask(&self, method: &str, target: &str) -> Answer {
        self.send(&format!(
            "{method} {target} HTTP/1.1\r\nHost: {}\r\nAuthorization: Bearer {}\r\n\r\n",
            self.address, self.token
        ))
    }

    pub fn connect(&self) -> TcpStream {
        TcpStream::connect(&self.address).expect("a connection")
    }

    #[track_caller]
    pub fn send(&self, request: &str) -> Answer {
        let mut stream = self.connect();
        stream.write_all(request.as_bytes()).expect("room for the request");
        Answer::read(stream)
    }
}

impl Answer {
    /// Checks that it is whole.
    #[track_caller]
    pub fn read(mut stream: TcpStream) -> Self {
        let mut bytes = Vec::new();
        let _ = stream.read_to_end(&mut bytes);
        let end = bytes.windows(4).position(|window| window == b"\r\n\r\n").expect("a head");
        let (head, body) =
            (String::from_utf8_lossy(&bytes[..end + 2]).into_owned(), bytes[end + 4..].to_vec());
        assert!(head.contains(&format!("Content-Length: {}\r\n", body.len())), "{head}");
        Self { status: head[9..12].parse().expect("a status"), head, body }
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body)
            .unwrap_or_else(|_| panic!("{}{}", self.head, String::from_utf8_lossy(&self.body)))
    }

    /// Checks that it is a JSON error.
    #[track_caller]
    pub fn refused(&self, status: u16, code: &str) {
        let error = self.json();
        assert!(
            self.status == status && error["type"] == "Error" && error["code"] == code,
            "{}{error}",
            self.head
        );
    }
}
