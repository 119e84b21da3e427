//! Recognising V8 in a binary, and reading its layout from the `v8dbg_` constants that Node exports for debuggers.

use core::ffi::CStr;

use tickscope_reader::{Architecture, Binary, Detection, Fields, Refusal, Version};

use super::layout::V8Layout;
use super::versions::KNOWN;
use super::{accessors, states, wasm};

pub fn detect(binary: &dyn Binary) -> Option<Detection> {
    binary.symbol(c"_ZN2v82V810GetVersionEv")?;
    let version = version(binary).unwrap_or_default();
    Some(Detection::new(version, layout(binary, version)))
}

pub fn constant(binary: &dyn Binary, name: &CStr) -> Option<u32> {
    binary.u32_at(binary.symbol(name)?.address, 0)
}

fn version(binary: &dyn Binary) -> Option<Version> {
    Some(Version::new(
        constant(binary, c"_ZN2v88internal7Version6major_E")? as u16,
        constant(binary, c"_ZN2v88internal7Version6minor_E")? as u16,
        constant(binary, c"_ZN2v88internal7Version6build_E")?,
    ))
}

fn layout(binary: &dyn Binary, version: Version) -> Result<V8Layout, Refusal> {
    let row = KNOWN.iter().position(|known| (known.major, known.minor) == (version.major, version.minor));
    let row = row.ok_or(Refusal::UnknownVersion)?;
    if binary.architecture() != Architecture::X86_64 {
        return Err(Refusal::UnknownProcessor);
    }
    let get = |name| constant(binary, name).map(u64::from).ok_or(Refusal::MissingSymbol);
    // Compressed pointers take four bytes.
    if get(c"v8dbg_TaggedSize")? != 8 {
        return Err(Refusal::UnknownBuild);
    }
    let (isolate_access, isolate_word) = accessors::isolate(binary).ok_or(Refusal::UnknownBuild)?;
    let [(first_blob, first_blob_size), (second_blob, second_blob_size)] =
        accessors::blobs(binary).ok_or(Refusal::UnknownBuild)?;
    let code_type = get(c"v8dbg_type_Code__CODE_TYPE")?;
    // The name, the feedback metadata, the script and eight bytes of small fields come before the flags.
    let shared_flags = get(c"v8dbg_class_SharedFunctionInfo__flags__int")?;
    let (regexp_type, regexp_source) = if version.is_at_least(13, 0) {
        let source = get(c"v8dbg_class_RegExpData__source__Tagged_String_")?;
        (get(c"v8dbg_type_IrRegExpData__IR_REG_EXP_DATA_TYPE")?, source)
    } else {
        // It is the second element of an array.
        (get(c"v8dbg_type_JSRegExp__JS_REG_EXP_TYPE")?, 24)
    };
    Ok(V8Layout {
        version: row as u64,
        isolate_access: isolate_access as u64,
        isolate_word,
        first_blob,
        first_blob_size,
        second_blob,
        second_blob_size,
        bytecode_array_type: get(c"v8dbg_type_BytecodeArray__BYTECODE_ARRAY_TYPE")?,
        code_type,
        scope_info_type: get(c"v8dbg_type_ScopeInfo__SCOPE_INFO_TYPE")?,
        script_type: get(c"v8dbg_type_Script__SCRIPT_TYPE")?,
        shared_type: get(c"v8dbg_type_SharedFunctionInfo__SHARED_FUNCTION_INFO_TYPE")?,
        stream_type: if version.is_at_least(11, 0) {
            get(c"v8dbg_type_InstructionStream__INSTRUCTION_STREAM_TYPE")?
        } else {
            code_type
        },
        regexp_type,
        function_shared: get(c"v8dbg_class_JSFunction__shared__SharedFunctionInfo")?,
        shared_name: shared_flags.wrapping_sub(32),
        shared_script: shared_flags.wrapping_sub(16),
        shared_literal_id: shared_flags.wrapping_add(4),
        bytecode_header: get(c"v8dbg_class_BytecodeArray__data__uintptr_t")?,
        regexp_source,
        baseline_kind: get(c"v8dbg_CodeKindBaseline")?,
        builtin_exit_frame: get(c"v8dbg_frametype_BuiltinExitFrame")?,
        state_field: states::find_field(binary).unwrap_or(0),
        wasm_manager: wasm::find_manager(binary).unwrap_or(0),
    })
}
