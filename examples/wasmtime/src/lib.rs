//! Names a Wasmtime module's functions in Tickscope's profiles.
//!
//! ```
//! # let engine = wasmtime::Engine::default();
//! let module = wasmtime::Module::new(&engine, "(module (func $idle))")?;
//! let _names = tickscope_wasmtime::register(&module)?;
//! let session = tickscope::Session::start()?; // or run under `tickscope record`
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![warn(missing_docs)]

use std::ops::Range;

use tickscope::{Code, CodeBuilder, Result};
use wasmtime::Module;

/// A module's code, which is retired when this is dropped. It keeps the module alive until then.
#[derive(Debug)]
#[must_use = "the names are retired when this is dropped"]
pub struct Registration {
    // In this order, so that the code is retired before its memory can be used again.
    _code: Vec<Code>,
    _module: Module,
}

/// Registers every function of a module, under the name in its name section or else as `function[INDEX]`.
/// The module's own name stands for the source file.
pub fn register(module: &Module) -> Result<Registration> {
    let text = module.text();
    let piece = |name: &str, offsets: Range<usize>| -> CodeBuilder {
        let bytes = &text[offsets];
        Code::builder(name, bytes.as_ptr() as u64, bytes.len())
            .tier("wasm")
            .source(module.name().unwrap_or_default(), 0)
            .bytes(bytes)
    };
    let (mut code, mut functions_end) = (Vec::new(), 0);
    for function in module.functions().filter(|function| function.len > 0) {
        let name = function.name.unwrap_or_else(|| format!("function[{}]", function.index.as_u32()));
        code.push(piece(&name, function.offset..function.offset + function.len).register()?);
        functions_end = functions_end.max(function.offset + function.len);
    }
    // Wasmtime puts its calls into and out of the host after the functions, and does not list them.
    if functions_end < text.len() {
        code.push(piece("[trampoline]", functions_end..text.len()).register()?);
    }
    Ok(Registration { _code: code, _module: module.clone() })
}
