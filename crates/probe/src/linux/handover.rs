//! Handing a new arena to the collector in another process. The collector's end is `os/src/linux/listener.rs`.

use core::mem::zeroed;

use tickscope_wire::{Hello, Invitation, Obstacle};

use super::sys::{self, Descriptor};
use crate::errno::Errno;
use crate::mapping::Mapping;
use crate::sink::Sink;

/// What it takes to reach the collector.
#[derive(Clone, Copy)]
pub struct Route<'a> {
    pub invitation: &'a Invitation,
    /// Where the preloaded library is.
    pub agent_path: &'a [u8],
}

impl Route<'_> {
    /// Returns a sink that the collector will read. It never waits, and leaves no descriptor open.
    /// A signal handler may call it.
    pub fn connect(self, forked_from: u32, signal: i32) -> Result<Sink, Errno> {
        let socket = self.dial()?;
        let settings = self.invitation.settings;
        let hello = Hello { forked_from, signal, ..self.hello(sys::thread_name()) };
        let made = make_arena(settings.geometry().bytes())
            .and_then(|(file, arena)| Ok((file, Sink::new(settings, arena)?)));
        // A hello without an arena lets the collector count this process as missed.
        send(&socket, &hello, made.as_ref().ok().map(|(file, _)| file))?;
        made.map(|(_, sink)| sink)
    }

    /// Tells the collector that the program of this name goes unsampled. A signal handler may call it.
    pub fn report(self, name: [u8; 16], obstacle: Obstacle) {
        if let Ok(socket) = self.dial() {
            let _ = send(&socket, &Hello { obstacle: Some(obstacle), ..self.hello(name) }, None);
        }
    }

    fn hello(self, name: [u8; 16]) -> Hello {
        let (token, time_ns, pid) = (self.invitation.token, sys::now_ns(), sys::pid());
        Hello { token, time_ns, pid, forked_from: 0, name, signal: 0, obstacle: None }
    }

    /// The abstract socket. Any change of root or of mounts leaves it in reach, but each network namespace has its own.
    pub fn abstract_address(self) -> SocketAddress {
        SocketAddress::of(&[b"\0", &self.invitation.socket_name()]).unwrap_or(SocketAddress::NONE)
    }

    /// The socket in the file system, for another network namespace. A process that has loaded the agent can see the
    /// agent's folder.
    pub fn file_address(self) -> SocketAddress {
        let name = self.invitation.socket_name();
        let in_folder =
            |folder: &[u8]| SocketAddress::of(&[folder, b"/", &name, SOCKET_SUFFIX.as_bytes(), b"\0"]);
        let folder_length = self.agent_path.iter().rposition(|&byte| byte == b'/').unwrap_or(0);
        let folder = self.agent_path.get(..folder_length).filter(|folder| !folder.starts_with(b"/proc/"));
        folder.and_then(in_folder).or_else(|| in_folder(b"/tmp")).unwrap_or(SocketAddress::NONE)
    }

    fn dial(self) -> Result<Descriptor, Errno> {
        let kind = libc::SOCK_SEQPACKET | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
        // SAFETY: it takes no pointer, and the descriptor is new.
        let socket =
            Descriptor(unsafe { sys::call(libc::SYS_socket, [libc::AF_UNIX as usize, kind as usize, 0]) }?);
        let connect = |SocketAddress { address, length }| {
            // SAFETY: the address is given with its length.
            unsafe { sys::call(libc::SYS_connect, [socket.0, &raw const address as usize, length]) }
        };
        connect(self.abstract_address()).or_else(|_| connect(self.file_address()))?;
        // Once the collector is gone, anyone can take its socket's name.
        if ![0, self.invitation.collector_pid].contains(&peer_pid(socket.0)?) {
            return Err(Errno(libc::ECONNREFUSED));
        }
        Ok(socket)
    }
}

pub const SOCKET_SUFFIX: &str = ".sock";

pub struct SocketAddress {
    pub address: libc::sockaddr_un,
    pub length: usize,
}

impl SocketAddress {
    const NONE: Self = Self {
        address: libc::sockaddr_un { sun_family: libc::AF_UNIX as u16, sun_path: [0; 108] },
        length: size_of::<libc::sa_family_t>(),
    };

    /// `None` if the parts are too long together.
    fn of(parts: &[&[u8]]) -> Option<Self> {
        let Self { mut address, mut length } = Self::NONE;
        let mut places = address.sun_path.iter_mut();
        for &byte in parts.iter().copied().flatten() {
            *places.next()? = byte as libc::c_char;
            length = length.wrapping_add(1);
        }
        Some(Self { address, length })
    }
}

/// The process at the other end, or zero if it is outside our namespace.
pub fn peer_pid(socket: usize) -> Result<u32, Errno> {
    let (mut peer, mut size) = (libc::ucred { pid: 0, uid: 0, gid: 0 }, size_of::<libc::ucred>() as u32);
    let (level, option) = (libc::SOL_SOCKET as usize, libc::SO_PEERCRED as usize);
    // SAFETY: `peer` is writable, and given with its size.
    unsafe {
        sys::call(
            libc::SYS_getsockopt,
            [socket, level, option, &raw mut peer as usize, &raw mut size as usize],
        )
    }?;
    Ok(peer.pid as u32)
}

fn make_arena(bytes: usize) -> Result<(Descriptor, Mapping), Errno> {
    // Growing a file past this limit would kill the program with SIGXFSZ.
    if sys::soft_limit(libc::RLIMIT_FSIZE).is_none_or(|limit| limit < bytes as u64) {
        return Err(Errno(libc::EFBIG));
    }
    let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
    let seals = libc::F_SEAL_SHRINK | libc::F_SEAL_GROW | libc::F_SEAL_SEAL;
    // SAFETY: the name is a C string, and the other calls only act on the new file.
    let file = unsafe {
        let file =
            Descriptor(sys::call(libc::SYS_memfd_create, [c"tickscope".as_ptr() as usize, flags as usize])?);
        sys::call(libc::SYS_ftruncate, [file.0, bytes])?;
        sys::call(libc::SYS_fcntl, [file.0, libc::F_ADD_SEALS as usize, seals as usize])?;
        file
    };
    let arena = Mapping::shared(file.0, bytes)?;
    Ok((file, arena))
}

/// A control message that carries one descriptor.
#[repr(C)]
pub struct Attachment {
    pub header: libc::cmsghdr,
    pub descriptor: libc::c_int,
}

impl Attachment {
    pub const LENGTH: usize = size_of::<libc::cmsghdr>() + size_of::<libc::c_int>();
}

fn send(socket: &Descriptor, hello: &Hello, file: Option<&Descriptor>) -> Result<(), Errno> {
    let mut words = hello.to_words();
    let mut data = libc::iovec { iov_base: words.as_mut_ptr().cast(), iov_len: size_of_val(&words) };
    // SAFETY: zeros are valid for these structures, and the message points only to locals that outlive the call.
    unsafe {
        let mut attachment = zeroed::<Attachment>();
        let mut message = libc::msghdr { msg_iov: &mut data, msg_iovlen: 1, ..zeroed() };
        if let Some(file) = file {
            attachment.header = libc::cmsghdr {
                cmsg_len: Attachment::LENGTH,
                cmsg_level: libc::SOL_SOCKET,
                cmsg_type: libc::SCM_RIGHTS,
            };
            attachment.descriptor = file.0 as libc::c_int;
            message.msg_control = (&raw mut attachment).cast();
            message.msg_controllen = size_of::<Attachment>();
        }
        sys::call(libc::SYS_sendmsg, [socket.0, &raw const message as usize, libc::MSG_NOSIGNAL as usize])
            .map(drop)
    }
}
