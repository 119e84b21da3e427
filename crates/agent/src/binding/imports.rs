//! Everything that the agent takes from the C library is listed here, as a weak reference with no version.
//!
//! A process can inherit the preload from one that we never saw start it. If its loader could not satisfy the agent, it
//! would not run at all. So the agent asks the loader for nothing, and checks for itself what it was given.

/// Defines each table as an array of its functions' addresses, with zero for one that the process lacks.
macro_rules! weak_references {
    ($($table:ident: $($name:ident)*;)*) => {
        core::arch::global_asm!(
            ".pushsection .data.rel.ro,\"aw\"",
            ".p2align 3",
            $(
                concat!(".globl ", stringify!($table)),
                concat!(".hidden ", stringify!($table)),
                concat!(stringify!($table), ":"),
                $(concat!(".weak ", stringify!($name)), concat!(".8byte ", stringify!($name)),)*
            )*
            ".popsection",
        );
        // The compiler takes any function's own address to be other than null, so it is shown only these words.
        unsafe extern "C" {
            $(safe static $table: [usize; [$(stringify!($name)),*].len()];)*
        }
    };
}

weak_references! {
    TICKSCOPE_LIBC_MARK: __errno_location;
    TICKSCOPE_GLIBC_MARK: gnu_get_libc_version;
    TICKSCOPE_NEEDED:
        __errno_location __libc_stack_end __register_atfork abort bcmp close dl_iterate_phdr dlerror dlsym
        environ getauxval getenv geteuid getuid memcpy memmove memset mprotect open pthread_attr_getstack
        pthread_key_create pthread_self pthread_setspecific sigaddset strlen unlink unsetenv;
    TICKSCOPE_ADDRESS_SANITIZER: __asan_init;
    TICKSCOPE_OTHER_SANITIZERS: __tsan_init __lsan_init __msan_init __hwasan_init;
}

// With the heap's hooks, the agent defines this itself.
#[cfg(not(feature = "heap"))]
core::arch::global_asm!(".weak calloc");

/// Go's position-independent programs have a loader, and no C library.
pub fn has_libc() -> bool {
    TICKSCOPE_LIBC_MARK != [0]
}

pub fn is_glibc() -> bool {
    TICKSCOPE_GLIBC_MARK != [0]
}

/// Before glibc 2.34, some of the functions are in libraries that the program may not link.
pub fn are_all_there() -> bool {
    TICKSCOPE_NEEDED.iter().all(|&address| address != 0)
}

pub fn has_address_sanitizer() -> bool {
    TICKSCOPE_ADDRESS_SANITIZER != [0]
}

/// AddressSanitizer otherwise starts after us, and its stand-in for `sigaction` fails until then.
pub fn start_address_sanitizer() {
    let [address] = TICKSCOPE_ADDRESS_SANITIZER;
    if address != 0 {
        // SAFETY: `__asan_init` takes nothing, and may be called more than once.
        unsafe { core::mem::transmute::<usize, extern "C" fn()>(address)() };
    }
}

pub fn has_other_sanitizer() -> bool {
    TICKSCOPE_OTHER_SANITIZERS.iter().any(|&address| address != 0)
}
