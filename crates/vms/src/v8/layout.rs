//! What detection finds out about one copy of V8. Offsets are in bytes from the start of an object.

tickscope_reader::layout! {
    pub struct V8Layout {
        /// The index of its row in `versions.rs`.
        version,
        /// How a thread finds its isolate: an `isolate::Access`, and the number that goes with it.
        isolate_access,
        isolate_word,
        /// The variables with the address and size of the builtins' code and data. Which pair is which is not known.
        first_blob,
        first_blob_size,
        second_blob,
        second_blob_size,

        // The instance types of objects.
        bytecode_array_type,
        code_type,
        scope_info_type,
        script_type,
        shared_type,
        /// That of the objects which hold instructions: `InstructionStream`, or `Code` before V8 11.
        stream_type,
        /// That of what a regular expression's code is given: an `IrRegExpData`, or a `JSRegExp` before V8 13.
        regexp_type,

        /// The `SharedFunctionInfo` of a `JSFunction`.
        function_shared,
        /// Fields of a `SharedFunctionInfo`.
        shared_name,
        shared_script,
        shared_literal_id,
        /// Where the bytes of a `BytecodeArray` begin.
        bytecode_header,
        /// The pattern in a regular expression's data. The flags follow it.
        regexp_source,

        /// The `CodeKind` of baseline code. Maglev and TurboFan follow it.
        baseline_kind,
        /// The type of the frame through which a builtin that is written in C++ is called.
        builtin_exit_frame,

        // These are zero if they were not found.
        /// The isolate's `current_vm_state_`.
        state_field,
        /// The address of `global_wasm_state`.
        wasm_manager,
    }
}
