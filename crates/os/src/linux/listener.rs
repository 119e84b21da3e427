//! Listening on the sockets over which profiled processes hand over their arenas.

use std::fs::{self, File, Permissions};
use std::io;
use std::mem::zeroed;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tickscope_probe::handover::{Attachment, SOCKET_SUFFIX, SocketAddress, peer_pid};
use tickscope_probe::{Mapping, Route};
use tickscope_wire::{Arena, ArenaLayout, Hello, Invitation};

use super::descriptor::check;

/// The most connections that may have said nothing yet. Past this, the oldest is dropped: anyone can connect.
const MAX_SILENT: usize = 256;

pub struct Listener {
    sockets: Vec<OwnedFd>,
    /// The path of the socket in the file system, if one could be made.
    path: Option<PathBuf>,
    silent: Vec<OwnedFd>,
    invitation: Invitation,
}

/// Another process's arena.
pub struct RemoteArena {
    mapping: Mapping,
    layout: ArenaLayout,
}

impl RemoteArena {
    pub fn open(file: &File, layout: ArenaLayout) -> Option<Self> {
        // SAFETY: it only asks about our own descriptor.
        let seals = check(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_GET_SEALS) }).ok()?;
        // A file that shrank under us would kill the collector with SIGBUS.
        if seals & libc::F_SEAL_SHRINK == 0 || file.metadata().ok()?.len() < layout.bytes() as u64 {
            return None;
        }
        Some(Self { mapping: Mapping::shared(file.as_raw_fd() as usize, layout.bytes()).ok()?, layout })
    }

    pub fn view(&self) -> Arena<'_> {
        Arena::new(self.mapping.words(), self.layout)
    }
}

/// A process that has connected and said hello.
pub struct Arrival {
    /// The process's id in our namespace, as the kernel reports it.
    pub pid: u32,
    pub hello: Hello,
    pub arena: Option<RemoteArena>,
}

impl Listener {
    pub fn bind(route: Route<'_>) -> io::Result<Self> {
        let sockets = vec![listen_at(&route.abstract_address())?];
        let mut listener = Self { sockets, path: None, silent: Vec::new(), invitation: *route.invitation };
        let in_file = route.file_address();
        // Without this one, only processes in another network namespace are missed.
        if let Ok(socket) = listen_at(&in_file) {
            let bytes = in_file.address.sun_path.iter().map(|&byte| byte.to_ne_bytes()[0]);
            let path =
                PathBuf::from(std::ffi::OsString::from_vec(bytes.take_while(|&byte| byte != 0).collect()));
            // A child may change its user. As on the other socket, only one that knows the token is heard.
            let _ = fs::set_permissions(&path, Permissions::from_mode(0o777));
            if let Some(folder) = path.parent() {
                let _ = remove_stale_sockets(folder);
            }
            listener.sockets.push(socket);
            listener.path = Some(path);
        }
        Ok(listener)
    }

    /// All that a process may be about to speak on.
    pub fn sockets(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.sockets.iter().chain(&self.silent).map(AsFd::as_fd)
    }

    /// Whether there may be arrivals. It is far quicker than an `accept` that fails, which first makes a socket.
    pub fn has_callers(&self) -> bool {
        let watched = |socket: BorrowedFd<'_>| libc::pollfd {
            fd: socket.as_raw_fd(),
            events: libc::POLLIN,
            revents: 0,
        };
        let mut all = Vec::from_iter(self.sockets().map(watched));
        // SAFETY: the list is given with its length.
        unsafe { libc::poll(all.as_mut_ptr(), all.len() as libc::nfds_t, 0) != 0 }
    }

    /// Returns the processes that have said hello since the last call, in order. It never waits.
    pub fn arrivals(&mut self) -> Vec<Arrival> {
        let mut arrivals = Vec::new();
        let earlier = std::mem::take(&mut self.silent);
        let accept_all = |socket: &OwnedFd| {
            let socket = socket.as_raw_fd();
            std::iter::from_fn(move || accept(socket)).take(1 << 16)
        };
        let accepted = self.sockets.iter().flat_map(accept_all);
        for connection in earlier.into_iter().chain(accepted) {
            match receive(&connection) {
                Ok((hello, file)) if hello.token == self.invitation.token => {
                    let arena =
                        file.and_then(|file| RemoteArena::open(&file, self.invitation.settings.layout()));
                    if let Ok(pid) = peer_pid(connection.as_raw_fd() as usize) {
                        arrivals.push(Arrival { pid, hello, arena });
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    if self.silent.len() == MAX_SILENT {
                        self.silent.remove(0);
                    }
                    self.silent.push(connection);
                }
                _ => {}
            }
        }
        arrivals
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Some(path) = &self.path {
            let _ = fs::remove_file(path);
        }
    }
}

fn listen_at(SocketAddress { address, length }: &SocketAddress) -> io::Result<OwnedFd> {
    let kind = libc::SOCK_SEQPACKET | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
    // SAFETY: the descriptor is new, and the address is given with its length.
    unsafe {
        let socket = OwnedFd::from_raw_fd(check(libc::socket(libc::AF_UNIX, kind, 0))?);
        check(libc::bind(socket.as_raw_fd(), std::ptr::from_ref(address).cast(), *length as u32))?;
        check(libc::listen(socket.as_raw_fd(), libc::c_int::MAX))?;
        Ok(socket)
    }
}

/// Removes the sockets that killed collectors have left behind.
fn remove_stale_sockets(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().into_string().unwrap_or_default();
        if !name.starts_with("tickscope-")
            || !name.ends_with(SOCKET_SUFFIX)
            || !entry.file_type()?.is_socket()
        {
            continue;
        }
        // A socket that is in use refuses a stream with another error, and so its collector sees nothing.
        let is_refused = UnixStream::connect(entry.path())
            .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused);
        let age = entry.metadata()?.modified()?.elapsed().unwrap_or_default();
        if is_refused && age > Duration::from_secs(60) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

fn accept(socket: RawFd) -> Option<OwnedFd> {
    let flags = libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
    // SAFETY: no address is asked for, and the result is a new descriptor.
    unsafe { check(libc::accept4(socket, zeroed(), zeroed(), flags)).ok().map(|fd| OwnedFd::from_raw_fd(fd)) }
}

fn receive(connection: &OwnedFd) -> io::Result<(Hello, Option<File>)> {
    let mut words = [[0; 8]; Hello::WORDS];
    let (length, file) = receive_with_file(connection, words.as_flattened_mut())?;
    if length != size_of_val(&words) {
        return Err(io::ErrorKind::InvalidData.into());
    }
    Ok((Hello::from_words(words.map(u64::from_ne_bytes)), file))
}

/// Returns the length of the next message, and the descriptor that came with it.
pub(super) fn receive_with_file(connection: &OwnedFd, bytes: &mut [u8]) -> io::Result<(usize, Option<File>)> {
    let mut data = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    // SAFETY: zeros are valid for these structures, and the message points only to locals that outlive
    // the call. There is room for one descriptor, which the kernel makes new; it closes any others.
    unsafe {
        let mut attachment = zeroed::<Attachment>();
        let mut message = zeroed::<libc::msghdr>();
        message.msg_iov = &mut data;
        message.msg_iovlen = 1;
        message.msg_control = (&raw mut attachment).cast();
        message.msg_controllen = Attachment::LENGTH as _;
        let length =
            check(libc::recvmsg(connection.as_raw_fd(), &mut message, libc::MSG_CMSG_CLOEXEC) as i32)?;
        let attached = attachment.header.cmsg_type == libc::SCM_RIGHTS
            && attachment.header.cmsg_len == Attachment::LENGTH as _;
        Ok((length as usize, attached.then(|| File::from_raw_fd(attachment.descriptor))))
    }
}
