//! Recognising PHP in a binary. Every symbol used here is exported, because extensions link to them.

use core::ffi::CStr;

use super::prologue;
use super::structures::{Offsets, PhpLayout};
use crate::binary::{Binary, Symbol};
use crate::memory::Fields;
use crate::reader::{Detection, Refusal, Version};

pub fn detect(binary: &dyn Binary) -> Option<Detection> {
    let zend_execute = binary.symbol(c"zend_execute")?;
    let version = version(binary).unwrap_or_default();
    let layout = match Offsets::of(version) {
        Some(_) => layout(binary, zend_execute).ok_or(Refusal::MissingSymbol),
        None => Err(Refusal::UnknownVersion),
    };
    Some(Detection::new(version, layout))
}

/// No constant holds the version in every release, but every one has this HTTP header.
fn version(binary: &dyn Binary) -> Option<Version> {
    const HEADER: &[u8] = b"X-Powered-By: PHP/";
    Version::parse(&binary.bytes_at::<8>(binary.find_text(HEADER)?, HEADER.len() as u64)?)
}

fn layout(binary: &dyn Binary, zend_execute: Symbol) -> Option<PhpLayout> {
    let address = |name: &CStr| binary.symbol(name).map(|symbol| symbol.address);
    let execute_ex = binary.symbol(c"execute_ex")?.addresses();
    let zend_call_function = binary.symbol(c"zend_call_function")?.addresses();
    let zend_generator_resume = binary.symbol(c"zend_generator_resume")?.addresses();
    let mut layout = PhpLayout {
        frameless_functions: address(c"zend_flf_functions").unwrap_or(0),
        execute_ex: execute_ex.start,
        execute_ex_end: execute_ex.end,
        zend_execute: zend_execute.address,
        zend_execute_end: zend_execute.addresses().end,
        zend_call_function: zend_call_function.start,
        zend_call_function_end: zend_call_function.end,
        zend_generator_resume: zend_generator_resume.start,
        zend_generator_resume_end: zend_generator_resume.end,
        ..PhpLayout::default()
    };
    if let Some(globals) = address(c"executor_globals") {
        layout.executor_globals = globals;
    } else {
        layout.executor_globals_id = address(c"executor_globals_id")?;
        layout.executor_globals_offset = address(c"executor_globals_offset")?;
    }
    if let Some(symbol) = binary.symbol(c"make_fcontext") {
        layout.make_fcontext = symbol.address;
        layout.make_fcontext_end = symbol.addresses().end;
    }
    if let Some(prologue) = prologue::decode(binary.architecture(), &binary.bytes_at(execute_ex.start, 0)?) {
        layout.after_prologue = execute_ex.start.checked_add(prologue.length)?;
        layout.frame_bytes = prologue.frame_bytes;
    }
    Some(layout)
}
