//! Handing a new arena to the collector in another process. The collector's end is `os/src/linux/listener.rs`.

use tickscope_probe::handover::{SocketAddress, peer_pid, send_with_file};
use tickscope_probe::sys::{self, Descriptor};
use tickscope_probe::{Errno, Mapping, Route, Sink};
use tickscope_wire::{Hello, Obstacle};

/// Returns a sink that the collector will read. It never waits, and leaves no descriptor open.
/// A signal handler may call it.
pub fn connect(route: Route<'_>, forked_from: u32, signal: i32, has_go: bool) -> Result<Sink, Errno> {
    let socket = dial(route)?;
    let settings = route.invitation.settings;
    if route.invitation.wall_clock {
        // Yama would keep the sampler, which is the collector's child, from reading our sleepers. No fork inherits this.
        // SAFETY: it takes no pointer.
        let _ = unsafe {
            sys::call(
                libc::SYS_prctl,
                [libc::PR_SET_PTRACER as usize, route.invitation.collector_pid as usize],
            )
        };
    }
    let context_offset = (tickscope_probe::link::OWN.context_offset)() as u64;
    let greeting = Hello { forked_from, signal, context_offset, has_go, ..hello(route, sys::thread_name()) };
    let made = make_arena(settings.layout().bytes())
        .and_then(|(file, arena)| Ok((file, Sink::new(settings, arena)?)));
    // A hello without an arena lets the collector count this process as missed.
    send(&socket, &greeting, made.as_ref().ok().map(|(file, _)| file))?;
    made.map(|(_, sink)| sink)
}

/// Tells the collector that the program of this name goes unsampled. A signal handler may call it.
pub fn report(route: Route<'_>, name: [u8; 16], obstacle: Obstacle) {
    if let Ok(socket) = dial(route) {
        let _ = send(&socket, &Hello { obstacle: Some(obstacle), ..hello(route, name) }, None);
    }
}

fn hello(route: Route<'_>, name: [u8; 16]) -> Hello {
    let (token, time_ns, pid) = (route.invitation.token, sys::now_ns(), sys::pid());
    Hello {
        token,
        time_ns,
        pid,
        forked_from: 0,
        name,
        signal: 0,
        context_offset: 0,
        has_go: false,
        obstacle: None,
    }
}

fn dial(route: Route<'_>) -> Result<Descriptor, Errno> {
    let kind = libc::SOCK_SEQPACKET | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
    // SAFETY: it takes no pointer, and the descriptor is new.
    let socket =
        Descriptor(unsafe { sys::call(libc::SYS_socket, [libc::AF_UNIX as usize, kind as usize, 0]) }?);
    let connect = |SocketAddress { address, length }| {
        // SAFETY: the address is given with its length.
        unsafe { sys::call(libc::SYS_connect, [socket.0, &raw const address as usize, length]) }
    };
    connect(route.abstract_address()).or_else(|_| connect(route.file_address()))?;
    // Once the collector is gone, anyone can take its socket's name.
    if ![0, route.invitation.collector_pid].contains(&peer_pid(socket.0)?) {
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

fn send(socket: &Descriptor, hello: &Hello, file: Option<&Descriptor>) -> Result<(), Errno> {
    let words = hello.to_words().map(u64::to_ne_bytes);
    send_with_file(socket.0, words.as_flattened(), file.map(|file| file.0))
}
