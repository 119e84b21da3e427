//! Handing a new arena to the collector in another process.

use core::mem::zeroed;

use tickscope_wire::{Hello, Invitation};

use super::sys::{self, Descriptor};
use crate::Errno;
use crate::mapping::Mapping;
use crate::sink::Sink;

/// Returns a sink that the collector will read. It never waits, and leaves no descriptor open.
/// A signal handler may call it.
pub fn connect(invitation: &Invitation, forked_from: u32) -> Result<Sink, Errno> {
    let socket = dial(invitation)?;
    let hello = Hello {
        token: invitation.token,
        time_ns: sys::now_ns(),
        pid: sys::pid(),
        forked_from,
        name: sys::thread_name(),
    };
    let made = make_arena(invitation.settings.geometry().bytes())
        .and_then(|(file, arena)| Ok((file, Sink::new(invitation.settings, arena)?)));
    // A hello without an arena lets the collector count this process as missed.
    send(&socket, &hello, made.as_ref().ok().map(|(file, _)| file))?;
    made.map(|(_, sink)| sink)
}

/// The collector's address and its length.
pub(crate) fn socket_address(invitation: &Invitation) -> (libc::sockaddr_un, usize) {
    let name = invitation.socket_name();
    let mut address = libc::sockaddr_un { sun_family: libc::AF_UNIX as u16, sun_path: [0; 108] };
    address.sun_path.iter_mut().skip(1).zip(name).for_each(|(place, byte)| *place = byte as libc::c_char);
    (address, name.len().wrapping_add(const { size_of::<libc::sa_family_t>() + 1 }))
}

/// The process at the other end, or zero if it is outside our namespace.
pub(crate) fn peer_pid(socket: usize) -> Result<u32, Errno> {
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

fn dial(invitation: &Invitation) -> Result<Descriptor, Errno> {
    let kind = libc::SOCK_SEQPACKET | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
    let (address, length) = socket_address(invitation);
    // SAFETY: the address is given with its length.
    let socket = unsafe {
        let socket = Descriptor(sys::call(libc::SYS_socket, [libc::AF_UNIX as usize, kind as usize, 0])?);
        sys::call(libc::SYS_connect, [socket.0, &raw const address as usize, length])?;
        socket
    };
    // Once the collector is gone, anyone can take its socket's name.
    if ![0, invitation.collector_pid].contains(&peer_pid(socket.0)?) {
        return Err(Errno(libc::ECONNREFUSED));
    }
    Ok(socket)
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
pub(crate) struct Attachment {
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
            (message.msg_control, message.msg_controllen) =
                ((&raw mut attachment).cast(), size_of::<Attachment>());
        }
        sys::call(libc::SYS_sendmsg, [socket.0, &raw const message as usize, libc::MSG_NOSIGNAL as usize])
            .map(drop)
    }
}
