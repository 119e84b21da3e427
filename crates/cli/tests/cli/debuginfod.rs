//! Debug files come from a debuginfod server, by way of the cache that elfutils' clients share.

use std::fs::{File, FileTimes};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use tickscope_testkit::{Run, Scratch, in_parallel, needs_perf, signal, tool};

use crate::scratch;

const BUILD_ID: &str = "abcdef0123456789";
const ENTRY: &str = "cache/debuginfod_client/abcdef0123456789/debuginfo";

/// What a server does when it is asked for the program's debug file. It has no other.
#[derive(Clone)]
enum Behaviour {
    Send(Vec<u8>),
    /// It promises a byte more than it sends.
    CutShort(Vec<u8>),
    Redirect(String),
    Status(u16),
    KeepSilent,
    Trickle,
}

struct Server {
    url: String,
    /// The head of each request for the program's debug file.
    requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    fn start(behaviour: Behaviour) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let requests = Arc::clone(&server.requests);
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head = Vec::from_iter(lines.take_while(|line| !line.is_empty())).join("\n");
                let mut behaviour = behaviour.clone();
                if head.starts_with(&format!("GET /buildid/{BUILD_ID}/debuginfo ")) {
                    requests.lock().unwrap().push(head);
                } else {
                    behaviour = Behaviour::Status(404);
                }
                std::thread::spawn(move || answer(&stream, &behaviour));
            }
        });
        server
    }

    fn request_count(&self) -> usize {
        self.requests.lock().unwrap().len()
    }
}

fn answer(mut stream: &TcpStream, behaviour: &Behaviour) -> std::io::Result<()> {
    let mut send = |status: u16, header: &str, length: usize, body: &[u8]| {
        write!(
            stream,
            "HTTP/1.1 {status} X\r\n{header}Connection: close\r\nContent-Length: {length}\r\n\r\n"
        )?;
        stream.write_all(body)
    };
    match behaviour {
        Behaviour::Send(file) => send(200, "", file.len(), file),
        Behaviour::CutShort(file) => send(200, "", file.len() + 1, file),
        Behaviour::Redirect(url) => {
            send(302, &format!("Location: {url}/buildid/{BUILD_ID}/debuginfo\r\n"), 0, &[])
        }
        Behaviour::Status(status) => send(*status, "", 0, &[]),
        Behaviour::KeepSilent => stream.read(&mut [0]).map(drop),
        Behaviour::Trickle => {
            send(200, "", 1 << 20, &[])?;
            loop {
                stream.write_all(&[0])?;
                std::thread::sleep(Duration::from_millis(20));
            }
        }
    }
}

/// A folder with a stripped program, and that program's debug file.
fn stripped() -> Option<(Scratch, Vec<u8>)> {
    in_parallel();
    tool("c++")?;
    let scratch = scratch();
    scratch.build("inlined.cc", &format!("-Wl,--build-id=0x{BUILD_ID}"));
    scratch.shell_words("objcopy --only-keep-debug inlined served");
    scratch.shell_words("strip inlined");
    let debug_file = scratch.read("served");
    Some((scratch, debug_file))
}

fn with_servers(scratch: &Scratch, words: &str, urls: &str) -> Command {
    let mut command = scratch.tickscope(words);
    command
        .env("DEBUGINFOD_URLS", urls)
        .env("HOME", scratch.path("home"))
        .env_remove("DEBUGINFOD_CACHE_PATH");
    command
}

fn record(scratch: &Scratch, urls: &str) -> Command {
    with_servers(scratch, "record -q -- ./inlined", urls)
}

fn has_names(scratch: &Scratch) -> bool {
    let folded = scratch.folded("");
    assert!(folded.total() > 0);
    folded.directly(&["main", "demo::Worker<long>::run(long)", "middle", "innermost"]) > 0
}

fn make_old(scratch: &Scratch, name: &str, seconds: u64) {
    let time = SystemTime::now() - Duration::from_secs(seconds);
    File::open(scratch.path(name))
        .unwrap()
        .set_times(FileTimes::new().set_accessed(time).set_modified(time))
        .unwrap();
}

#[test]
fn a_debug_file_is_downloaded_once() {
    let Some((scratch, debug_file)) = stripped() else { return };
    let (lacking, having) =
        (Server::start(Behaviour::Status(404)), Server::start(Behaviour::Send(debug_file.clone())));
    let redirecting = Server::start(Behaviour::Redirect(having.url.clone()));
    scratch.write("headers", "X-Token: sesame\n");
    for _ in 0..2 {
        let mut command = record(&scratch, &format!("{} {}/", lacking.url, redirecting.url));
        assert_eq!(command.env("DEBUGINFOD_HEADERS_FILE", "headers").succeeds().messages(), [""; 0]);
        assert!(has_names(&scratch) && scratch.read(ENTRY) == debug_file);
        assert_eq!([&lacking, &redirecting, &having].map(Server::request_count), [1, 1, 1]);
    }
    assert!(lacking.requests.lock().unwrap()[0].contains("x-token: sesame"));

    scratch.write(ENTRY, "damaged");
    record(&scratch, &having.url).succeeds();
    assert!(has_names(&scratch) && having.request_count() == 2);

    scratch.record("-- ./inlined");
    assert!(!has_names(&scratch), "the cache was used although no server is named");
}

#[test]
fn an_import_downloads_too() {
    let Some(((scratch, debug_file), perf)) = stripped().zip(needs_perf().and_then(|()| tool("perf"))) else {
        return;
    };
    scratch.command(perf).args("record -N -o perf.data -e cpu-clock:u ./inlined".split(' ')).succeeds();
    let server = Server::start(Behaviour::Send(debug_file.clone()));
    with_servers(&scratch, "import perf.data", &server.url).env("DEBUGINFOD_CACHE_PATH", "mine").succeeds();
    assert!(scratch.folded("").through(&["middle", "innermost"]) > 0);
    assert!(scratch.read(&format!("mine/{BUILD_ID}/debuginfo")) == debug_file);
}

#[test]
fn a_miss_is_remembered_for_a_while_and_unused_files_are_removed() {
    let Some((scratch, debug_file)) = stripped() else { return };
    let [unused, other_kind] =
        ["00/debuginfo", "01/executable"].map(|name| format!("cache/debuginfod_client/{name}"));
    for name in [&unused, &other_kind] {
        std::fs::create_dir_all(scratch.path(name).parent().unwrap()).unwrap();
        scratch.write(name, "old");
        make_old(&scratch, name, 8 * 86_400);
    }
    assert_eq!(record(&scratch, &Server::start(Behaviour::Status(404)).url).succeeds().messages(), [""; 0]);
    assert!(
        scratch.read(ENTRY).is_empty()
            && !scratch.path(&unused).exists()
            && scratch.path(&other_kind).exists()
    );

    let server = Server::start(Behaviour::Send(debug_file));
    record(&scratch, &server.url).succeeds();
    assert!(!has_names(&scratch) && server.request_count() == 0);
    make_old(&scratch, ENTRY, 601);
    record(&scratch, &server.url).succeeds();
    assert!(has_names(&scratch));
}

#[test]
fn what_goes_wrong_is_said_and_leaves_nothing_in_the_cache() {
    let Some((scratch, debug_file)) = stripped() else { return };
    scratch.build("inlined.cc", "-o other");
    let behaviours = [
        Behaviour::Send(scratch.read("other")),
        Behaviour::CutShort(debug_file),
        Behaviour::Send(vec![0; 2 << 20]),
        Behaviour::Status(503),
        Behaviour::Trickle,
    ];
    let servers = behaviours.map(Server::start);
    let urls = servers.each_ref().map(|server| server.url.replace("//", "//user:secret@")).join(" ");
    let limits = [("DEBUGINFOD_MAXTIME", "3"), ("DEBUGINFOD_MAXSIZE", "1048576")];
    let ran = record(&scratch, &urls).envs(limits).succeeds();
    let reasons = [
        "has another build id",
        "not asked again",
        "raise DEBUGINFOD_MAXSIZE",
        "503",
        "raise DEBUGINFOD_MAXTIME",
    ];
    for (server, reason) in servers.iter().zip(reasons) {
        let start = format!("tickscope: no debug file of inlined from {}: ", server.url);
        assert!(
            ran.stderr.lines().any(|line| line.starts_with(&start) && line.contains(reason)),
            "{reason}: {ran:?}"
        );
    }
    assert!(!ran.stderr.contains("secret") && !has_names(&scratch));
    assert_eq!(scratch.path(ENTRY).parent().unwrap().read_dir().unwrap().count(), 0);
}

#[test]
fn a_silent_server_is_given_up_for_the_next() {
    let Some((scratch, _)) = stripped() else { return };
    scratch.shell_words(&format!("install -D served mirror/buildid/{BUILD_ID}/debuginfo"));
    let urls =
        format!("{} file://{}", Server::start(Behaviour::KeepSilent).url, scratch.path("mirror").display());
    let ran = record(&scratch, &urls).env("DEBUGINFOD_TIMEOUT", "1").succeeds();
    assert!(ran.stderr.contains("sent nothing for 1 s") && has_names(&scratch), "{ran:?}");
}

#[test]
fn sampling_goes_on_during_a_download_and_ctrl_c_ends_the_wait() {
    let Some((scratch, _)) = stripped() else { return };
    let server = Server::start(Behaviour::Trickle);
    // The second program starts only once the download has, which never ends.
    scratch.write("script", "./inlined; read line; ./second");
    scratch.shell_words("cp inlined second");
    let mut command = with_servers(&scratch, "record -q -- sh script", &server.url);
    let mut child =
        command.env("DEBUGINFOD_MAXTIME", "0").stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    tickscope_testkit::wait_until("the download begins", || server.request_count() == 1);
    drop(child.stdin.take());
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains("waiting for the debug file of inlined from http://127.0.0.1")));
    signal(child.id(), libc::SIGINT);
    assert!(lines.any(|line| line.ends_with("interrupted")) && child.wait().unwrap().success());
    assert!(scratch.folded("").to_string().contains("second+0x"));
}
