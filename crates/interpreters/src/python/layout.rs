//! Recognising CPython, and the offsets in its structures. They are the same on x86-64 and aarch64.

use tickscope_reader::{Architecture, Binary, Detection, Fields, Refusal, Version, layout};

layout! {
    /// An offset of zero stands for a field that this version lacks, unless its comment says otherwise.
    pub struct PythonLayout {
        /// The 12 of 3.12.
        minor,
        is_free_threaded,
        /// The extent of `_PyEval_EvalFrameDefault`, without its cold part.
        eval_start,
        eval_end,
        /// The addresses of `PyCode_Type` and `PyUnicode_Type`.
        code_type,
        string_type,
        /// Up to 3.11, the address of the pointer to the state of the thread that holds the GIL.
        gil_holder,

        /// The size of a `PyObject`, whose last word is its type.
        object_header,
        /// Where the characters of an ASCII string begin, and those of any other.
        ascii_data,
        unicode_data,
        /// The position of the lowest bit of a string's `kind`, in its `state`.
        string_kind_bit,
        /// `ht_cached_keys`, in a class.
        type_shared_keys,

        /// `thread_id`, in a thread state.
        state_thread,
        /// `frame`, `cframe` in 3.11 and 3.12, or `current_frame`.
        state_frame,
        /// `current_frame` and `previous`, in a `_PyCFrame`. The first is 0 in 3.12.
        cframe_frame,
        cframe_previous,

        frame_caller,
        /// This is 0 from 3.12.
        frame_code,
        /// `f_lasti`, `prev_instr` or `instr_ptr`.
        frame_position,
        frame_is_entry,
        frame_owner,
        /// `tlbc_index`: which thread's copy of the bytecode the frame runs.
        frame_bytecode_copy,
        frame_locals,

        /// `co_qualname`, or before 3.11 `co_name`.
        code_name,
        code_file,
        code_first_line,
        code_line_table,
        code_version,
        code_first_traceable,
        /// `co_tlbc`: the threads' copies of the bytecode.
        code_bytecode_copies,
        /// The size of a code object, up to where the bytecode follows from 3.11 on.
        code_size,
    }
}

/// The offsets of the default build of a version.
fn offsets(minor: u16) -> Option<PythonLayout> {
    let v9 = PythonLayout {
        object_header: 16,
        ascii_data: 48,
        unicode_data: 72,
        string_kind_bit: 2,
        state_thread: 176,
        state_frame: 24,
        frame_caller: 24,
        frame_code: 32,
        frame_position: 104,
        frame_locals: 360,
        code_name: 112,
        code_file: 104,
        code_first_line: 40,
        code_line_table: 120,
        code_size: 176,
        ..PythonLayout::default()
    };
    let v10 = PythonLayout { frame_position: 96, frame_locals: 352, ..v9 };
    let v11 = PythonLayout {
        type_shared_keys: 872,
        state_thread: 152,
        state_frame: 56,
        cframe_frame: 8,
        cframe_previous: 16,
        frame_caller: 48,
        frame_position: 56,
        frame_is_entry: 68,
        frame_owner: 69,
        frame_locals: 72,
        code_name: 128,
        code_file: 112,
        code_first_line: 72,
        code_line_table: 136,
        code_first_traceable: 168,
        code_size: 184,
        ..v10
    };
    let v12 = PythonLayout {
        ascii_data: 40,
        unicode_data: 56,
        type_shared_keys: 880,
        state_thread: 136,
        cframe_frame: 0,
        cframe_previous: 8,
        frame_caller: 8,
        frame_code: 0,
        frame_is_entry: 0,
        frame_owner: 70,
        code_first_line: 68,
        code_version: 92,
        code_first_traceable: 176,
        code_size: 192,
        ..v11
    };
    // From here on, the offsets in a thread state come from the interpreter's own table.
    let v13 = PythonLayout { cframe_previous: 0, code_first_traceable: 184, code_size: 200, ..v12 };
    let v14 =
        PythonLayout { frame_owner: 74, frame_locals: 80, code_first_traceable: 192, code_size: 208, ..v13 };
    let v15 = PythonLayout { type_shared_keys: 888, ..v14 };
    let layout = [v9, v10, v11, v12, v13, v14, v15].into_iter().nth(usize::from(minor).checked_sub(9)?)?;
    Some(PythonLayout { minor: minor.into(), ..layout })
}

/// Without the GIL every object's header is 16 bytes longer, and from 3.14 each thread has a copy of the bytecode.
fn free_threaded(mut layout: PythonLayout) -> PythonLayout {
    layout.is_free_threaded = 1;
    for offset in [
        &mut layout.object_header,
        &mut layout.ascii_data,
        &mut layout.unicode_data,
        &mut layout.type_shared_keys,
        &mut layout.code_name,
        &mut layout.code_file,
        &mut layout.code_first_line,
        &mut layout.code_line_table,
        &mut layout.code_version,
        &mut layout.code_first_traceable,
        &mut layout.code_size,
    ] {
        *offset = offset.wrapping_add(16);
    }
    if layout.minor < 14 {
        return layout;
    }
    PythonLayout {
        string_kind_bit: 8,
        frame_bytecode_copy: 72,
        frame_owner: 78,
        code_bytecode_copies: 224,
        code_size: 232,
        ..layout
    }
}

/// From 3.13 `_PyRuntime` begins with `_Py_DebugOffsets`, a table of offsets whose own layout follows the minor version.
fn with_debug_offsets(binary: &dyn Binary, runtime: u64, mut layout: PythonLayout) -> Option<PythonLayout> {
    const FREE_THREADED: u64 = 16;
    let [state_frame, state_thread, frame_owner, code_size] = match layout.minor {
        13 => [184, 192, 264, 344],
        14 => [208, 216, 288, 384],
        _ => [208, 240, 352, 448],
    };
    if binary.bytes_at(runtime, 0)? != *b"xdebugpy" {
        return None;
    }
    if binary.u64_at(runtime, FREE_THREADED)? != 0 {
        layout = free_threaded(layout);
    }
    layout.state_frame = binary.u64_at(runtime, state_frame)?;
    layout.state_thread = binary.u64_at(runtime, state_thread)?;
    let agrees = binary.u64_at(runtime, frame_owner)? == layout.frame_owner
        && binary.u64_at(runtime, code_size)? == layout.code_size;
    agrees.then_some(layout)
}

/// The version, and whether its layout was final: an alpha's or a beta's can still change.
fn version(binary: &dyn Binary) -> Option<(Version, bool)> {
    const RELEASE_CANDIDATE: u8 = 0xc0;
    if let Some(symbol) = binary.symbol(c"Py_Version") {
        let [level, patch, minor, major] = binary.bytes_at(symbol.address, 0)?;
        return Some((Version::new(major.into(), minor.into(), patch.into()), level >= RELEASE_CANDIDATE));
    }
    // Older versions are told apart by a function that each added, and have their number only as text.
    let (minor, text): (_, &[u8]) = if binary.symbol(c"Py_NewRef").is_some() {
        (10, b"3.10.")
    } else {
        binary.symbol(c"PyFrame_GetCode")?;
        (9, b"3.9.")
    };
    let written = binary.find_text(text).and_then(|address| binary.bytes_at::<8>(address, 0));
    Some((written.and_then(|text| Version::parse(&text)).unwrap_or(Version::new(3, minor, 0)), true))
}

fn layout_of(binary: &dyn Binary, version: Version) -> Result<PythonLayout, Refusal> {
    /// `tp_basicsize`, after a type's header.
    const BASIC_SIZE: u64 = 16;
    let mut layout = offsets(version.minor).ok_or(Refusal::UnknownVersion)?;
    let symbol = |name| binary.symbol(name).ok_or(Refusal::MissingSymbol);
    let runtime = symbol(c"_PyRuntime")?.address;
    if layout.minor >= 13 {
        layout = with_debug_offsets(binary, runtime, layout).ok_or(Refusal::UnknownBuild)?;
    }
    if layout.minor <= 11 {
        // Two mutexes lie before it, which are larger on aarch64.
        let mutexes = if binary.architecture() == Architecture::Aarch64 { 16 } else { 0 };
        let offset = if layout.minor == 11 { 576 } else { 568 };
        layout.gil_holder = runtime.wrapping_add(offset).wrapping_add(mutexes);
    }
    let eval = symbol(c"_PyEval_EvalFrameDefault")?.addresses();
    layout.eval_start = eval.start;
    layout.eval_end = eval.end;
    layout.code_type = symbol(c"PyCode_Type")?.address;
    layout.string_type = symbol(c"PyUnicode_Type")?.address;
    // This rules out the builds that trace references, and forks that have changed the objects.
    if binary.u64_at(layout.code_type, layout.object_header.wrapping_add(BASIC_SIZE))
        != Some(layout.code_size)
    {
        return Err(Refusal::UnknownBuild);
    }
    Ok(layout)
}

pub fn detect(binary: &dyn Binary) -> Option<Detection> {
    binary.symbol(c"_PyEval_EvalFrameDefault").or_else(|| binary.symbol(c"PyEval_EvalFrameEx"))?;
    let (version, is_final) = version(binary).unwrap_or_default();
    let is_known = is_final && version.major == 3;
    Some(Detection::new(
        version,
        if is_known { layout_of(binary, version) } else { Err(Refusal::UnknownVersion) },
    ))
}
