//! A `Real` is the allocator's function that a hook stands in front of.

use core::ffi::{CStr, c_void};
use core::ptr::NonNull;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

use crate::binding::imports;
use crate::binding::real::{look_up, next_definition};

pub struct Real {
    pub name: &'static CStr,
    address: AtomicPtr<c_void>,
}

impl Real {
    /// `first` serves until the address is known.
    pub const fn new(name: &'static CStr, first: *const ()) -> Self {
        Self { name, address: AtomicPtr::new(first.cast_mut().cast()) }
    }

    /// # Safety
    ///
    /// `F` is a pointer to a function of the real one's type.
    #[inline(always)]
    pub unsafe fn get<F: Copy>(&self) -> F {
        // SAFETY: passed on to the caller.
        unsafe { core::mem::transmute_copy(&self.address.load(Relaxed)) }
    }

    pub fn address(&self) -> usize {
        self.address.load(Relaxed) as usize
    }

    /// Whether the function was found. Ask only if `first` was null.
    pub fn is_found(&self) -> bool {
        self.address() != 0
    }

    /// Returns the address, if any library after ours has the function.
    pub fn resolve(&self) -> Option<usize> {
        let address = if imports::has_other_sanitizer() {
            // ThreadSanitizer allocates as it starts, while its stand-in for `dl_iterate_phdr` would still crash.
            // SAFETY: the name is a C string.
            NonNull::new(unsafe { libc::dlsym(libc::RTLD_NEXT, self.name.as_ptr()) })?.as_ptr() as usize
        } else {
            // `dlsym` would pass over glibc's debugging allocator, which has no default versions.
            next_definition(self.name)?.or_else(|| look_up(self.name))?
        };
        self.address.store(address as *mut c_void, Relaxed);
        Some(address)
    }
}
