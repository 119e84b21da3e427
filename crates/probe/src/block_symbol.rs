//! The size and the name of the thread-local symbol that each platform reserves for the thread's block.

/// A shared library gets these bytes from a small reserve of the loader's.
pub(crate) const BLOCK_BYTES: usize = 224;

/// The name of the thread-local symbol. The version keeps two copies of this crate in one program apart.
#[allow(unused_macros, reason = "a platform may need no symbol")]
macro_rules! block_symbol {
    () => {
        concat!(
            "tickscope_thread_block_",
            env!("CARGO_PKG_VERSION_MAJOR"),
            "_",
            env!("CARGO_PKG_VERSION_MINOR")
        )
    };
}
