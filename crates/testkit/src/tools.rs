//! Finding what tests need from outside. Each function skips the calling test if the thing is missing or does not work.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::sandbox::Sandbox;
use crate::scratch::Scratch;
use crate::skips::skip;
use crate::turn::Turn;

/// Each program, an argument with which it does nothing and succeeds, and how to get it.
const TOOLS: &[(&str, &str, &str)] = &[
    ("austin", "--version", "install austin from conda-forge"),
    ("memray", "--version", "pip install memray"),
    ("awk", "BEGIN {}", "apt install mawk"),
    ("c++", "--version", "apt install g++"),
    ("cargo", "--version", "put it in PATH"),
    ("cc", "--version", "apt install gcc"),
    ("chromium", "--version", "apt install chromium"),
    ("curl", "--version", "apt install curl"),
    ("dart", "--version", "install dart-sdk from conda-forge"),
    ("dwp", "--version", "apt install binutils"),
    ("dwz", "--version", "apt install dwz"),
    ("firefox-esr", "--version", "apt install firefox-esr"),
    ("gdb", "--version", "apt install gdb"),
    ("git", "--version", "apt install git"),
    ("go", "version", "apt install golang-go"),
    ("gzip", "--version", "apt install gzip"),
    ("heaptrack", "--version", "apt install heaptrack"),
    ("heaptrack_print", "--version", "apt install heaptrack"),
    ("java", "-version", "apt install default-jdk-headless"),
    ("javac", "-version", "apt install default-jdk-headless"),
    ("ld.bfd", "--version", "apt install binutils"),
    ("ld.lld", "--version", "apt install lld"),
    ("ld.mold", "--version", "apt install mold"),
    ("lua", "-v", "apt install lua5.4"),
    ("luajit", "-v", "apt install luajit"),
    ("make", "--version", "apt install make"),
    ("musl-gcc", "--version", "apt install musl-tools"),
    ("nginx", "-v", "apt install nginx-light"),
    ("node", "--version", "apt install nodejs"),
    ("openssl", "version", "apt install openssl"),
    ("perf", "--version", "apt install linux-perf"),
    ("perl", "--version", "apt install perl"),
    ("pgbench", "--version", "apt install postgresql"),
    ("php", "--version", "apt install php-cli php-cgi"),
    ("pkg-config", "--version", "apt install pkg-config"),
    ("py-spy", "--version", "pip install py-spy"),
    ("python3", "--version", "apt install python3"),
    ("rbspy", "--version", "install rbspy from conda-forge"),
    ("redis-benchmark", "--version", "apt install redis-tools"),
    ("redis-server", "--version", "apt install redis-server"),
    ("ruby", "--version", "apt install ruby"),
    ("sqlite3", "--version", "apt install sqlite3"),
    ("tsc", "--version", "npm install --global typescript"),
];

/// The first copy of a program in [`TOOLS`] that runs. A version manager's shim may be there and yet fail.
pub fn tool(name: &str) -> Option<PathBuf> {
    working_copy(name, |command| command)
}

/// Like [`tool`], for a test that gives up root, and with it any program in root's home folder.
pub fn unprivileged_tool(name: &str) -> Option<PathBuf> {
    working_copy(name, Command::unprivileged)
}

fn working_copy(name: &str, prepare: fn(&mut Command) -> &mut Command) -> Option<PathBuf> {
    let (_, argument, remedy) = TOOLS.iter().find(|tool| tool.0 == name).expect("a program in TOOLS");
    let _turn = Turn::current();
    let works = |path: &Path| {
        let mut command = Command::new(path);
        command.arg(argument).current_dir(std::env::temp_dir()).stdin(Stdio::null());
        prepare(&mut command).output().is_ok_and(|output| output.status.success())
    };
    let copies = copies(name);
    if let Some(path) = copies.iter().find(|path| works(path)) {
        return Some(path.clone());
    }
    match copies.first() {
        Some(path) => skip(&format!("{} does not run", path.display()), remedy),
        None => skip(&format!("{name} is not installed"), remedy),
    }
}

/// The files of that name in the folder `TEST_TOOLS`, then the system's own, and then those in `PATH`.
pub fn copies(name: &str) -> Vec<PathBuf> {
    let mut folders = Vec::from_iter(std::env::var_os("TEST_TOOLS").map(PathBuf::from));
    folders.extend(["/usr/bin".into(), "/usr/sbin".into()]);
    folders.extend(std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()));
    folders.iter().map(|folder| folder.join(name)).filter(|path| path.is_file()).collect()
}

/// The path of a shared library, which is in that Debian package.
pub fn library(name: &str, package: &str) -> Option<String> {
    let path = format!("/usr/lib/{}-linux-gnu/{name}", std::env::consts::ARCH);
    if Path::new(&path).exists() {
        return Some(path);
    }
    skip(&format!("{name} is not installed"), &format!("apt install {package}"))
}

/// Checks that the C compiler makes a working program with flags that need a library of their own, such as `-static`.
pub fn needs_cc_flags(flags: &str) -> Option<()> {
    let scratch = Scratch::empty();
    scratch.write("empty.c", "int main(int count, char **words) { return count * count - 1; }");
    let script = format!("cc empty.c {flags} && ./a.out");
    if scratch.helper("sh").args(["-c", &script]).output().is_ok_and(|output| output.status.success()) {
        return Some(());
    }
    skip(&format!("`cc {flags}` makes no program that runs"), "apt install build-essential")
}

#[cfg(target_os = "linux")]
pub fn needs_perf() -> Option<()> {
    // A user-only task clock on this thread, in the first published form of `perf_event_attr`.
    let attributes: [u64; 8] = [1 | 64 << 32, 1, 1 << 32, 0, 0, 3 << 5, 0, 0];
    // SAFETY: the attributes are as long as they say, and the descriptor is ours.
    let closed =
        unsafe { libc::close(libc::syscall(libc::SYS_perf_event_open, &attributes, 0, -1, -1, 0) as i32) };
    if closed == 0 {
        return Some(());
    }
    skip(
        "perf_event_open is refused",
        "it needs kernel.perf_event_paranoid at 2 or less, and no container's filter",
    )
}
