//! Recognising Perl by its exported symbols, and working out the layout of its build.

use core::ffi::CStr;

use tickscope_reader::{Architecture, Binary, Detection, Fields, Refusal, Symbol, Text, Version};

use super::offsets::{Offsets, PerlLayout};

/// Options in `PL_bincompat_options` that move fields which are read here, or change how ops are run.
const UNKNOWN_OPTIONS: [&[u8]; 8] = [
    b"DEBUG_LEAKING_SCALARS",
    b"NO_HASH_SEED",
    b"PERL_DEBUG_READONLY_OPS",
    b"PERL_GLOBAL_STRUCT",
    b"PERL_IMPLICIT_SYS",
    b"PERL_RC_STACK",
    // A wider number widens the union that holds a glob's stash, and so moves it.
    b"USE_LONG_DOUBLE",
    b"USE_QUADMATH",
];

pub fn detect(binary: &dyn Binary) -> Option<Detection> {
    binary.symbol(c"Perl_runops_standard")?;
    let version = version(binary).unwrap_or_default();
    Some(Detection::new(version, layout(binary, version)))
}

fn version(binary: &dyn Binary) -> Option<Version> {
    let byte = |name: &CStr| binary.u8_at(binary.symbol(name)?.address, 0);
    Some(Version::new(
        byte(c"PL_revision")?.into(),
        byte(c"PL_version")?.into(),
        byte(c"PL_subversion")?.into(),
    ))
}

fn required(binary: &dyn Binary, name: &CStr) -> Result<Symbol, Refusal> {
    binary.symbol(name).ok_or(Refusal::MissingSymbol)
}

fn layout(binary: &dyn Binary, version: Version) -> Result<PerlLayout, Refusal> {
    let offsets = Offsets::of(version).ok_or(Refusal::UnknownVersion)?;
    let mut options = Text::<1024>::default();
    let address = required(binary, c"PL_bincompat_options")?.address;
    options.push_c_string(binary, address).ok_or(Refusal::UnknownBuild)?;
    let has = |name: &[u8]| options.as_bytes().split(|&byte| byte == b' ').any(|option| option == name);
    if UNKNOWN_OPTIONS.into_iter().any(has) || has(b"MULTIPLICITY") != has(b"USE_ITHREADS") {
        return Err(Refusal::UnknownBuild);
    }

    let mut layout = if has(b"USE_ITHREADS") { fields(binary, offsets)? } else { globals(binary)? };
    let extent = |name| required(binary, name).map(|symbol| (symbol.address, symbol.addresses().end));
    (layout.runops_start, layout.runops_end) = extent(c"Perl_runops_standard")?;
    (layout.debug_runops_start, layout.debug_runops_end) = extent(c"Perl_runops_debug")?;
    (layout.run_start, layout.run_end) = extent(c"perl_run")?;
    (layout.parse_start, layout.parse_end) = extent(c"perl_parse")?;
    (layout.call_start, layout.call_end) = extent(c"Perl_call_sv")?;
    (layout.eval_start, layout.eval_end) = extent(c"Perl_eval_sv")?;
    (layout.overload_start, layout.overload_end) = extent(c"Perl_amagic_call")?;
    Ok(layout)
}

/// With threads, the variables are fields of a structure.
fn fields(binary: &dyn Binary, offsets: &Offsets) -> Result<PerlLayout, Refusal> {
    // A `struct stat` lies before `top_env`, and is 16 bytes shorter on aarch64. A `sigjmp_buf` lies after it, and is
    // 112 bytes longer.
    let (top_env, main_cv) = match binary.architecture() {
        Architecture::X86_64 => (offsets.top_env, offsets.main_cv),
        Architecture::Aarch64 => (offsets.top_env.wrapping_sub(16), offsets.main_cv.wrapping_add(112 - 16)),
    };
    Ok(PerlLayout {
        thread_key: required(binary, c"PL_thr_key")?.address,
        first_interpreter: required(binary, c"PL_curinterp")?.address,
        op: 8,
        curcop: offsets.curcop,
        curstackinfo: offsets.curcop.wrapping_add(0x10),
        top_env,
        start_env: top_env.wrapping_add(8),
        main_cv,
        main_root: main_cv.wrapping_add(8),
        eval_root: main_cv.wrapping_add(0x18),
        compiling: main_cv.wrapping_add(0x88),
        ..PerlLayout::default()
    })
}

fn globals(binary: &dyn Binary) -> Result<PerlLayout, Refusal> {
    let address = |name| required(binary, name).map(|symbol| symbol.address);
    Ok(PerlLayout {
        op: address(c"PL_op")?,
        curcop: address(c"PL_curcop")?,
        curstackinfo: address(c"PL_curstackinfo")?,
        top_env: address(c"PL_top_env")?,
        start_env: address(c"PL_start_env")?,
        main_cv: address(c"PL_main_cv")?,
        main_root: address(c"PL_main_root")?,
        eval_root: address(c"PL_eval_root")?,
        compiling: address(c"PL_compiling")?,
        ..PerlLayout::default()
    })
}
