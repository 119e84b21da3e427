//! What people share names only the program and its script, and is no more readable than its recording.

use std::fs::Permissions;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, Mutex};

use flate2::read::{GzDecoder, ZlibDecoder};
use tickscope_export::Format;
use tickscope_testkit::{Pyroscope, Run, Scratch, burn, in_parallel};

use crate::crowds::Listening;
use crate::scratch;

const COMMAND: &str = "sh job.sh --password=swordfish swordfish";
/// These have no place for a command.
const NAMELESS: [&str; 3] = ["folded", "pprof", "cpuprofile"];

/// The script works, and then waits for its input to end.
fn with_script() -> Scratch {
    let scratch = scratch();
    scratch.write("job.sh", "i=0; while [ $i -lt 30000 ]; do i=$((i + 1)); done; read line; true");
    scratch
}

/// With whatever is compressed in it, as a page's data is.
pub fn unpacked(scratch: &Scratch, bytes: &[u8]) -> String {
    let mut plain = Vec::new();
    if bytes.starts_with(b"\x1f\x8b") {
        GzDecoder::new(bytes).read_to_end(&mut plain).unwrap();
    } else {
        plain.extend(bytes);
    }
    if bytes.starts_with(b"<!doctype html>") {
        let page = str::from_utf8(bytes).unwrap();
        let parts = Vec::from_iter(page.split(r#"<script type="application/octet-stream""#).skip(1));
        assert!(!parts.is_empty());
        for part in parts {
            scratch.write("part", part.split(['>', '<']).nth(1).unwrap());
            let packed = scratch.command("base64").args(["-d", "part"]).output().unwrap().stdout;
            ZlibDecoder::new(&packed[..]).read_to_end(&mut plain).unwrap();
        }
    }
    String::from_utf8_lossy(&plain).into_owned()
}

/// Some formats have a list of words.
fn has_command(text: &str, command: &str) -> bool {
    text.contains(command) || text.contains(&command.replace(' ', r#"",""#))
}

#[track_caller]
fn assert_discreet(format: &str, text: &str) {
    assert!(!text.is_empty() && !text.contains("swordfish"), "{format}");
    assert_eq!(has_command(text, "sh job.sh"), !NAMELESS.contains(&format), "{format}");
}

fn mode(scratch: &Scratch, file: &str) -> u32 {
    scratch.path(file).metadata().unwrap().permissions().mode() & 0o777
}

fn set_mode(scratch: &Scratch, file: &str, mode: u32) {
    std::fs::set_permissions(scratch.path(file), Permissions::from_mode(mode)).unwrap();
}

#[test]
fn no_export_has_the_arguments_unless_they_are_asked_for() {
    let scratch = with_script();
    scratch.record(&format!("-q -- {COMMAND}"));
    for format in Format::ALL.map(Format::name) {
        let [plain, full] = ["", "--keep-arguments"].map(|option| {
            scratch.tickscope(&format!("export --format {format} -o export {option}")).succeeds();
            unpacked(&scratch, &scratch.read("export"))
        });
        assert_discreet(format, &plain);
        assert_eq!(has_command(&full, COMMAND), !NAMELESS.contains(&format), "{format}");
    }
}

#[test]
fn no_served_export_or_page_has_the_arguments() {
    let scratch = with_script();
    let listening = Listening::start(&scratch, &format!("-- {COMMAND}"));
    tickscope_testkit::wait_until("there are samples", || {
        !listening.client.get("/profile?format=folded").body.is_empty()
    });
    let targets = Format::ALL.map(|format| (format.name(), format!("/profile?format={}", format.name())));
    for (format, target) in targets.into_iter().chain([("html", "/".into())]) {
        let answer = listening.client.get(&target);
        assert_eq!(answer.status, 200, "{target}");
        assert_discreet(format, &unpacked(&scratch, &answer.body));
    }
    listening.finish();
}

/// It keeps a copy of all that is read.
struct Tapped(TcpStream, Arc<Mutex<Vec<u8>>>);

impl Read for Tapped {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&count| self.1.lock().unwrap().extend(&buffer[..count]))
    }
}

impl Write for Tapped {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

#[test]
fn a_push_does_not_have_the_arguments() {
    let (scratch, received) = (with_script(), Arc::default());
    let copy = Arc::clone(&received);
    let server = Pyroscope::behind(&[], move |stream| Box::new(Tapped(stream, Arc::clone(&copy))));
    scratch.record(&format!("-q --push {} --push-interval 600 -- {COMMAND}", server.url()));
    assert_eq!(Vec::from_iter(server.take().into_iter().map(|pushed| pushed.series)), ["sh{}"]);
    let request = received.lock().unwrap();
    let (head, body) = request.split_at(request.windows(4).position(|end| end == b"\r\n\r\n").unwrap() + 4);
    let text = unpacked(&scratch, head) + &unpacked(&scratch, body);
    assert!(text.contains("nanoseconds") && !text.contains("swordfish"), "{text}");
}

#[test]
fn an_export_is_no_more_readable_than_any_of_its_recordings() {
    in_parallel();
    let scratch = with_script();
    scratch.record(&format!("-q -- {COMMAND}"));
    for copy in ["open.tks", "group.tks"] {
        scratch.write(copy, scratch.read("tickscope.tks"));
    }
    set_mode(&scratch, "open.tks", 0o644);
    set_mode(&scratch, "group.tks", 0o640);
    std::os::unix::fs::symlink("out", scratch.path("link")).unwrap();
    for (before, words, expected) in [
        (None, "-o out", 0o600),
        (None, ">out", 0o600),
        (Some(0o644), "-o out", 0o600),
        (Some(0o644), ">out", 0o600),
        (Some(0o644), "-o link", 0o600),
        (None, "open.tks tickscope.tks -o out", 0o600),
        (None, "open.tks --base tickscope.tks -o out", 0o600),
        (None, "group.tks -o out", 0o640),
        (None, "open.tks -o out", 0o644),
        (None, "open.tks >out", 0o644),
        (Some(0o600), "open.tks -o out", 0o600),
    ] {
        let _ = std::fs::remove_file(scratch.path("out"));
        if let Some(before) = before {
            scratch.write("out", "earlier");
            set_mode(&scratch, "out", before);
        }
        scratch
            .command("sh")
            .arg("-c")
            .arg(format!("umask 022; ./tickscope export --format html {words}"))
            .succeeds();
        assert!(scratch.read("out").starts_with(b"<!doctype html>"), "{words}");
        assert_eq!(mode(&scratch, "out"), expected, "{words} over {before:?}");
    }
}

/// The C library's sessions and saving are these same ones.
#[test]
fn what_the_library_writes_is_private_and_only_its_recordings_have_the_arguments() {
    in_parallel();
    use tickscope::Format::*;
    const IS_CHILD: &str = "TEST_WRITES_PROFILES";
    let formats =
        [Recording, Folded, Flamegraph, Pprof, Chrome, Cpuprofile, Speedscope, Firefox, ProfileJson, Html];
    if std::env::var_os(IS_CHILD).is_some() {
        let start = |format| tickscope::Options::new().directory("written").format(format).start().unwrap();
        let sessions = formats.map(start);
        burn(50);
        return sessions[0].snapshot().unwrap().save("saved.tks").unwrap();
    }
    let scratch = scratch();
    scratch.write("saved.tks", "earlier");
    set_mode(&scratch, "saved.tks", 0o644);
    let mut child = scratch.command("sh");
    child.args(["-c", r#"umask 022; exec "$@""#, "sh"]).arg(std::env::current_exe().unwrap());
    child.args(["secrets::what_the_library_writes", "--skip=swordfish"]).env(IS_CHILD, "1").succeeds();

    assert_eq!(mode(&scratch, "saved.tks"), 0o600);
    assert_eq!(scratch.report("saved.tks")["command"][2], "--skip=swordfish");
    let names = scratch.path("written").read_dir().unwrap().map(|entry| entry.unwrap().file_name());
    let files = Vec::from_iter(names.map(|name| format!("written/{}", name.display())));
    assert_eq!(files.len(), formats.len(), "{files:?}");
    for file in files {
        assert_eq!(mode(&scratch, &file), 0o600, "{file}");
        assert!(
            file.ends_with(".tks") || !unpacked(&scratch, &scratch.read(&file)).contains("swordfish"),
            "{file}"
        );
    }
}
