//! What both ends of an arena's handover share: `agent/src/handover.rs` sends, and `os/src/linux/listener.rs` receives.

use tickscope_wire::Invitation;

use super::sys;
use crate::errno::Errno;

/// What it takes to reach the collector.
#[derive(Clone, Copy)]
pub struct Route<'a> {
    pub invitation: &'a Invitation,
    /// Where the preloaded library is.
    pub agent_path: &'a [u8],
}

impl Route<'_> {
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

/// A control message that carries one descriptor.
#[repr(C)]
pub struct Attachment {
    pub header: libc::cmsghdr,
    pub descriptor: libc::c_int,
}

impl Attachment {
    pub const LENGTH: usize = size_of::<libc::cmsghdr>() + size_of::<libc::c_int>();
}

/// Sends one message, with a descriptor if there is one. A signal handler may call it.
pub fn send_with_file(socket: usize, bytes: &[u8], file: Option<usize>) -> Result<(), Errno> {
    let mut data = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
    // SAFETY: zeros are valid for these structures, and the message points only to what outlives the call.
    unsafe {
        let mut attachment = core::mem::zeroed::<Attachment>();
        let mut message = core::mem::zeroed::<libc::msghdr>();
        (message.msg_iov, message.msg_iovlen) = (&mut data, 1);
        if let Some(file) = file {
            attachment.header.cmsg_len = Attachment::LENGTH as _;
            attachment.header.cmsg_level = libc::SOL_SOCKET;
            attachment.header.cmsg_type = libc::SCM_RIGHTS;
            attachment.descriptor = file as libc::c_int;
            message.msg_control = (&raw mut attachment).cast();
            message.msg_controllen = size_of::<Attachment>() as _;
        }
        sys::call(libc::SYS_sendmsg, [socket, &raw const message as usize, libc::MSG_NOSIGNAL as usize])
            .map(drop)
    }
}
