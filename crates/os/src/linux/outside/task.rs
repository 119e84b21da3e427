//! What `/proc` says of one thread of another process.

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::records::CodeMapping;

use crate::linux::SeccompTrial;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Task {
    pub pid: u32,
    pub tid: u32,
}

/// Where a thread is that is not running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sleep {
    /// The number of its system call. It has none in a page fault, or if it was stopped in user mode.
    pub call: Option<i64>,
    pub arguments: [u64; 6],
    pub sp: u64,
    pub pc: u64,
}

/// Masks in which signal 1 is the lowest bit.
#[derive(Clone, Copy, Debug, Default)]
pub struct Signals {
    blocked: u64,
    ignored: u64,
    caught: u64,
}

impl Signals {
    fn has(mask: u64, signal: i32) -> bool {
        (1..=64).contains(&signal) && mask >> (signal - 1) & 1 == 1
    }

    pub fn blocks(self, signal: i32) -> bool {
        Self::has(self.blocked, signal)
    }

    /// Whether the kernel would throw the signal away, were the thread not traced.
    pub fn discards(self, signal: i32) -> bool {
        let is_ignored_by_default =
            [libc::SIGCHLD, libc::SIGCONT, libc::SIGURG, libc::SIGWINCH].contains(&signal);
        Self::has(self.ignored, signal) || (is_ignored_by_default && !Self::has(self.caught, signal))
    }
}

fn hexadecimal(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
}

impl Task {
    pub const CLOCK_STEP_NS: u64 = 10_000_000;

    pub fn main_of(pid: u32) -> Self {
        Self { pid, tid: pid }
    }

    /// The threads of a process, in rising order.
    pub fn all_of(pid: u32) -> Vec<Self> {
        let entries = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
        let mut tids = Vec::from_iter(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()));
        tids.sort_unstable();
        tids.into_iter().map(|tid| Self { pid, tid }).collect()
    }

    /// The thread with this id, in whatever process it is.
    pub fn of_thread(tid: u32) -> Option<Self> {
        Some(Self { pid: Self::main_of(tid).status("Tgid").pop()?.parse().ok()?, tid })
    }

    /// The processes that this thread has started, and that have not been waited for.
    pub fn children(self) -> Vec<u32> {
        let text = self.text("children").unwrap_or_default();
        text.split_whitespace().filter_map(|pid| pid.parse().ok()).collect()
    }

    /// The id of the newest process or thread in our namespace. Some sandboxes do not tell.
    pub fn last_id_given() -> Option<u32> {
        fs::read_to_string("/proc/loadavg")
            .ok()?
            .split_whitespace()
            .next_back()?
            .parse()
            .ok()
            .filter(|&id| id != 0)
    }

    pub fn children_of(pid: u32) -> Vec<u32> {
        Self::all_of(pid).into_iter().flat_map(Self::children).collect()
    }

    /// A file in its folder. A process's own folder is empty once its main thread has ended.
    pub fn path(self, name: &str) -> PathBuf {
        format!("/proc/{}/task/{}/{name}", self.pid, self.tid).into()
    }

    fn text(self, name: &str) -> Option<String> {
        Some(String::from_utf8_lossy(&fs::read(self.path(name)).ok()?).into_owned())
    }

    pub fn name(self) -> Option<Vec<u8>> {
        let mut name = fs::read(self.path("comm")).ok()?;
        name.pop();
        Some(name)
    }

    /// A field of `stat`, by its number in `proc(5)`.
    fn stat_field(self, number: usize) -> Option<u64> {
        self.text("stat")?.rsplit_once(") ")?.1.split(' ').nth(number - 3)?.parse().ok()
    }

    /// The kernel's letter for its state, such as `S`.
    pub fn state(self) -> Option<u8> {
        self.text("stat")?.rsplit_once(") ")?.1.bytes().next()
    }

    pub fn command(self) -> Vec<String> {
        self.text("cmdline").unwrap_or_default().split_terminator('\0').map(String::from).collect()
    }

    /// It tells a process from a later one with the same id.
    pub fn start_time(self) -> Option<u64> {
        self.stat_field(22)
    }

    /// A time on our clock that is no later than its start.
    pub fn started_ns(self) -> Option<u64> {
        use tickscope_probe::sys;
        let suspended_ns = sys::clock_ns(libc::CLOCK_BOOTTIME).ok()?.saturating_sub(sys::now_ns());
        Some((self.start_time()? * Self::CLOCK_STEP_NS).saturating_sub(suspended_ns))
    }

    /// Its CPU time in the kernel, in steps of [`Self::CLOCK_STEP_NS`].
    pub fn kernel_ns(self) -> Option<u64> {
        Some(self.stat_field(15)? * Self::CLOCK_STEP_NS)
    }

    /// False once it has begun to exit, and for the kernel's own threads.
    pub fn has_memory(self) -> bool {
        self.stat_field(23).is_some_and(|bytes| bytes != 0)
    }

    /// Whether reading or writing one of its descriptors can wait. It is false for an ordinary file.
    pub fn can_wait_on(self, descriptor: u64) -> bool {
        let facts = self.text(&format!("fdinfo/{descriptor}")).unwrap_or_default();
        let flags =
            facts.lines().find_map(|line| i32::from_str_radix(line.strip_prefix("flags:")?.trim(), 8).ok());
        flags.is_some_and(|flags| flags & libc::O_NONBLOCK == 0)
            && !self.path(&format!("fd/{descriptor}")).is_file()
    }

    /// Whether one of its descriptors is a socket whose bytes have no boundaries.
    pub fn is_stream_socket(self, descriptor: u64) -> bool {
        let Ok(path) = std::ffi::CString::new(format!("/proc/{}/fd/{descriptor}", self.tid)) else {
            return false;
        };
        let mut protocol = [0_u8; 32];
        // SAFETY: both names are C strings, and the buffer is given with its length.
        unsafe {
            libc::getxattr(
                path.as_ptr(),
                c"system.sockprotoname".as_ptr(),
                protocol.as_mut_ptr().cast(),
                protocol.len(),
            )
        };
        protocol.starts_with(b"TCP") || protocol.starts_with(b"UNIX-STREAM")
    }

    /// What one of its descriptors leads to, such as a path or `pipe:[123]`.
    pub fn descriptor_target(self, descriptor: u64) -> Option<PathBuf> {
        self.path(&format!("fd/{descriptor}")).read_link().ok()
    }

    /// The stack pointer with which the program began.
    pub fn first_sp(self) -> Option<u64> {
        self.stat_field(28).filter(|&sp| sp != 0)
    }

    /// The words of a line of `status`.
    pub fn status(self, key: &str) -> Vec<String> {
        let status = self.text("status").unwrap_or_default();
        let line = status.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'));
        line.unwrap_or_default().split_whitespace().map(String::from).collect()
    }

    /// The id that the process has in its own namespace.
    pub fn own_pid(self) -> u32 {
        self.status("NStgid").last().and_then(|id| id.parse().ok()).unwrap_or(self.pid)
    }

    /// The id that the thread has in its own namespace.
    pub fn own_tid(self) -> u32 {
        self.status("NSpid").last().and_then(|id| id.parse().ok()).unwrap_or(self.tid)
    }

    pub fn signals(self) -> Option<Signals> {
        let status = self.text("status")?;
        let mask = |key: &str| hexadecimal(status.lines().find_map(|line| line.strip_prefix(key))?.trim());
        Some(Signals { blocked: mask("SigBlk:")?, ignored: mask("SigIgn:")?, caught: mask("SigCgt:")? })
    }

    /// `None` if it is running, or gone, or we may not know. Asking does not wake it.
    pub fn sleep(self) -> Option<Sleep> {
        let text = self.text("syscall")?;
        let (call, rest) = text.trim_end().split_once(' ')?;
        let numbers: Vec<u64> = rest.split(' ').map(hexadecimal).collect::<Option<_>>()?;
        let (arguments, &[sp, pc]) = numbers.split_last_chunk()?;
        let call = call.parse().ok().filter(|&number| number >= 0);
        // A zombie shows zeros.
        (pc != 0).then_some(Sleep { call, arguments: arguments.try_into().unwrap_or_default(), sp, pc })
    }

    /// Whether we may not ask where it sleeps.
    pub fn hides_its_sleep(self) -> bool {
        fs::read(self.path("syscall"))
            .is_err_and(|error| error.kind() == std::io::ErrorKind::PermissionDenied)
    }

    pub fn code_mappings(self) -> Vec<CodeMapping> {
        let text = fs::read(self.path("maps")).unwrap_or_default();
        let parse = |line: &[u8]| {
            let fields: Vec<&[u8]> = line.splitn(6, |&byte| byte == b' ').collect();
            let &[addresses, [_, _, b'x', _], offset, _, inode, path] = &fields[..] else { return None };
            let (start, end) = str::from_utf8(addresses).ok()?.split_once('-')?;
            Some(CodeMapping {
                addresses: hexadecimal(start)?..hexadecimal(end)?,
                offset: hexadecimal(str::from_utf8(offset).ok()?)?,
                inode: str::from_utf8(inode).ok()?.parse().ok()?,
                path: path.trim_ascii_start().into(),
            })
        };
        text.split(|&byte| byte == b'\n').filter_map(parse).collect()
    }

    /// The head of its list of robust futexes, which glibc keeps in the thread's descriptor.
    pub fn robust_list(self) -> Option<u64> {
        static IS_TRIED: AtomicBool = AtomicBool::new(false);
        static IS_SAFE: AtomicBool = AtomicBool::new(false);
        if !IS_TRIED.swap(true, Relaxed) {
            IS_SAFE.store(!SeccompTrial::RobustList.is_fatal(), Relaxed);
        }
        if !IS_SAFE.load(Relaxed) {
            return None;
        }
        let (mut head, mut length) = (0_u64, 0_usize);
        // SAFETY: the pointers are to locals of the right sizes.
        let result =
            unsafe { libc::syscall(libc::SYS_get_robust_list, self.tid, &raw mut head, &raw mut length) };
        (result == 0 && head != 0).then_some(head)
    }
}
