//! Recognising PHP in a binary. Every symbol used here is exported, because extensions link to them.

use core::ffi::CStr;

use tickscope_reader::{Binary, Detection, Fields, Refusal, Symbol, Version};

use super::prologue;
use super::structures::{Offsets, PhpLayout};

pub fn detect(binary: &dyn Binary) -> Option<Detection> {
    let zend_execute = binary.symbol(c"zend_execute")?;
    let text = version_text(binary).unwrap_or_default();
    let version = Version::parse(&text).unwrap_or_default();
    let layout = match Offsets::of(version) {
        Some(_) if !is_preview(text) => layout(binary, zend_execute).ok_or(Refusal::MissingSymbol),
        _ => Err(Refusal::UnknownVersion),
    };
    Some(Detection::new(version, layout))
}

/// No constant holds the version in every release, but every one has this HTTP header.
fn version_text(binary: &dyn Binary) -> Option<[u8; 8]> {
    const HEADER: &[u8] = b"X-Powered-By: PHP/";
    binary.bytes_at(binary.find_text(HEADER)?, HEADER.len() as u64)
}

/// A branch's layout can change until its first release candidate, so in `x.y.0-dev` and its alphas and betas.
fn is_preview(text: [u8; 8]) -> bool {
    [b".0-de", b".0alp", b".0bet"].iter().any(|&ending| text.ends_with(ending))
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

#[cfg(test)]
mod tests {
    use super::is_preview;

    #[test]
    fn only_what_comes_before_a_branch_s_first_release_candidate_is_a_preview() {
        let check = |text: &str| is_preview(*text.as_bytes().first_chunk().unwrap());
        for text in ["8.5.0-dev", "8.5.0alpha1", "8.5.0beta3"] {
            assert!(check(text), "{text}");
        }
        for text in ["8.5.0\0in", "8.5.0RC1", "8.5.1-dev", "8.4.10-dev", "8.4.0-1ubuntu1"] {
            assert!(!check(text), "{text}");
        }
    }
}
