//! Implements GDB's JIT interface: a list of ELF images that the debugger reads, and a function on which it sets a
//! breakpoint.

use std::io;
use std::ptr::null_mut;
use std::sync::Mutex;

use rustc_hash::FxHashMap;
use tickscope_recorder::lock;

use super::elf;
use super::event::{CodeEvent, CodeObserver};
use super::output::name_with_tier;

const REGISTER: u32 = 1;
const UNREGISTER: u32 = 2;

/// GDB's `jit_descriptor`.
#[repr(C)]
struct Descriptor {
    version: u32,
    action: u32,
    relevant: *mut Link,
    first: *mut Link,
}

/// GDB's `jit_code_entry`.
#[repr(C)]
struct Link {
    next: *mut Link,
    previous: *mut Link,
    image: *const u8,
    image_bytes: u64,
}

// The symbols are weak, so that a program still links if another JIT defines them.
std::arch::global_asm!(
    ".pushsection .data.__jit_debug_descriptor,\"aw\",@progbits",
    ".weak __jit_debug_descriptor",
    ".type __jit_debug_descriptor,@object",
    ".p2align 3",
    "__jit_debug_descriptor: .8byte 1, 0, 0",
    ".size __jit_debug_descriptor, 24",
    ".popsection",
    ".pushsection .text.__jit_debug_register_code,\"ax\",@progbits",
    ".weak __jit_debug_register_code",
    ".type __jit_debug_register_code,@function",
    ".p2align 2",
    "__jit_debug_register_code: ret",
    ".size __jit_debug_register_code, . - __jit_debug_register_code",
    ".popsection",
);

unsafe extern "C" {
    static mut __jit_debug_descriptor: Descriptor;
    fn __jit_debug_register_code();
}

/// Guards the list.
static LIST: Mutex<()> = Mutex::new(());

/// An ELF image that is in the debugger's list until it is dropped.
struct ListedImage {
    link: *mut Link,
    _image: Vec<u8>,
}

// SAFETY: it owns its link, which is used only with the list locked.
unsafe impl Send for ListedImage {}

/// # Safety
///
/// The list is locked.
unsafe fn notify_debugger(action: u32, link: *mut Link) {
    // SAFETY: the caller holds the lock that guards the descriptor.
    unsafe {
        __jit_debug_descriptor.action = action;
        __jit_debug_descriptor.relevant = link;
        __jit_debug_register_code();
    }
}

impl ListedImage {
    fn new(image: Vec<u8>) -> Self {
        let _list = lock(&LIST);
        // SAFETY: the list is locked, and its links are alive.
        unsafe {
            let next = __jit_debug_descriptor.first;
            let link = Box::into_raw(Box::new(Link {
                next,
                previous: null_mut(),
                image: image.as_ptr(),
                image_bytes: image.len() as u64,
            }));
            if let Some(next) = next.as_mut() {
                next.previous = link;
            }
            __jit_debug_descriptor.first = link;
            notify_debugger(REGISTER, link);
            Self { link, _image: image }
        }
    }
}

impl Drop for ListedImage {
    fn drop(&mut self) {
        let _list = lock(&LIST);
        // SAFETY: the list is locked, its links are alive, and this one is freed only once it has left.
        unsafe {
            let Link { next, previous, .. } = *self.link;
            if let Some(next) = next.as_mut() {
                next.previous = previous;
            }
            match previous.as_mut() {
                Some(previous) => previous.next = next,
                None => __jit_debug_descriptor.first = next,
            }
            notify_debugger(UNREGISTER, self.link);
            drop(Box::from_raw(self.link));
        }
    }
}

/// The observer, which holds the image of each piece of live code by its id.
#[derive(Default)]
pub(super) struct Gdb(FxHashMap<u64, ListedImage>);

impl CodeObserver for Gdb {
    fn created(&mut self, code: CodeEvent<'_>) -> io::Result<()> {
        self.0.insert(code.id(), ListedImage::new(elf::image(&[(code.addresses(), name_with_tier(code))])));
        Ok(())
    }

    fn moved(&mut self, code: CodeEvent<'_>, _: u64) -> io::Result<()> {
        self.retired(code).and_then(|()| self.created(code))
    }

    fn retired(&mut self, code: CodeEvent<'_>) -> io::Result<()> {
        self.0.remove(&code.id());
        Ok(())
    }
}
