//! This file lists, for each runtime, the code that is its own machinery. `roles.rs` applies the list.
//!
//! Lists are separated by spaces, and `*` stands for any text. A module goes by its file's name without version and
//! extension, and a native function by its qualified name without result and parameters. Code that no rule names stays
//! visible, so a rule must be narrow enough never to match a user's function.

use tickscope_format::records::BUILTIN;

pub(super) struct Runtime {
    /// The name in its `Interpreter` record, if it has one.
    pub name: &'static str,
    /// A runtime with no such record is known by a sampled function with one of these names.
    pub signs: &'static str,
    /// The modules that hold nothing else.
    pub modules: &'static str,
    /// The modules that start it. They can also hold libraries, such as zlib, which stay visible under guest code.
    pub programs: &'static str,
    /// Its functions, by name and by source file, in a module that it shares with a host or with libraries.
    pub functions: &'static [&'static str],
    pub files: &'static str,
    /// Whether it generates code that nothing names.
    pub has_nameless_code: bool,
    /// Whether generated code with this name, file and tier is its own.
    pub is_stub: fn(&str, &str, &str) -> bool,
}

const DEFAULT: Runtime = Runtime {
    name: "",
    signs: "",
    modules: "",
    programs: "",
    functions: &[],
    files: "",
    has_nameless_code: false,
    is_stub: |_, _, tier| tier == BUILTIN,
};

/// The modules that start any process or thread.
pub(super) const SYSTEM_MODULES: &str = "libc libpthread ld-linux* libstdc++ libtickscope-agent*";

/// In one of a runtime's `programs`, these are machinery too, and so is a function with no symbol.
pub(super) const PROGRAM_FUNCTIONS: &str = "std::* __gnu_cxx::* absl::* *@plt";

/// V8's and HotSpot's stubs that stand in for a guest function whose name is not known. They stay visible, because
/// their caller did not spend that time.
pub(super) const STAND_INS: &str = "Builtin:InterpreterEntryTrampoline Interpreter";

/// Hosts like to begin their own functions with `lua_`, so the API is spelled out.
const LUA_API: &str = "lua_call lua_callk lua_pcall lua_pcallk lua_cpcall lua_resume lua_yield lua_yieldk lua_load \
    lua_gc lua_next lua_concat lua_createtable lua_newthread lua_newuserdata lua_newuserdatauv lua_getfield \
    lua_setfield lua_gettable lua_settable lua_geti lua_seti lua_getglobal lua_setglobal lua_rawget lua_rawgeti \
    lua_rawset lua_rawseti lua_gettop lua_settop lua_rotate lua_type lua_compare lua_checkstack lua_tolstring \
    lua_tonumber lua_tonumberx lua_tointeger lua_tointegerx lua_toboolean lua_pushvalue lua_pushnumber lua_pushinteger \
    lua_pushstring lua_pushlstring lua_pushcclosure luaL_add* luaL_check* luaL_load* luaL_opt* luaL_prepbuff* \
    luaL_pushresult* luaL_tolstring";

pub(super) const RUNTIMES: [Runtime; 9] = [
    Runtime {
        name: "CPython",
        modules: "python libpython",
        programs: "python",
        functions: &[
            "_Py* Py_* PyEval_* PyRun_* PyObject_* PyVectorcall_* PyImport_* PyNumber_* PySequence_* PyIter_* \
            PyDict_* PyList_* PyTuple_* PyLong_* PyFloat_* PyUnicode_* PyBytes_* PyType_* PyErr_* PyMem_* PyThread_* \
            _TAIL_CALL_* pymain_* pyrun_* pythread_wrapper run_mod run_eval_code_obj cfunction_call cfunction_vectorcall_* \
            method_vectorcall* function_code_fastcall slot_tp_* gen_send_ex* gen_iternext",
        ],
        files: "*Objects/*object.c *Objects/abstract.c *Objects/call.c *Objects/obmalloc.c *Python/ceval* *Python/gc.c \
            *Python/generated_cases.c.h *Python/bltinmodule.c *Python/import.c *Python/pythonrun.c *Modules/gcmodule.c \
            *Modules/_threadmodule.c",
        ..DEFAULT
    },
    Runtime {
        name: "Ruby",
        modules: "ruby libruby",
        programs: "ruby",
        functions: &[
            "ruby_run_node ruby_exec_node ruby_x* rb_ec_* rb_vm_* vm_exec* vm_call* vm_sendish vm_yield* \
            vm_invoke_* invoke_block_from_c* rb_funcall* rb_yield* rb_protect rb_ensure rb_ary_* rb_str_* rb_hash_* \
            rb_int_* rb_gc_* rb_st_*",
        ],
        files: "*vm_exec.c *vm_eval.c *vm_insnhelper.c *insns.def",
        has_nameless_code: true,
        ..DEFAULT
    },
    Runtime {
        name: "PHP",
        modules: "php php-fpm php-cgi libphp opcache",
        programs: "php",
        functions: &[
            "zend_* _zend_* ZEND_* execute_ex execute_internal php_execute_script* _emalloc* _erealloc* _efree*",
        ],
        files: "*Zend/zend*",
        has_nameless_code: true,
        ..DEFAULT
    },
    Runtime {
        name: "Perl",
        modules: "perl libperl",
        programs: "perl",
        functions: &["Perl_* PerlIO* perl_run perl_parse perl_destruct S_run_body S_regmatch S_regtry"],
        ..DEFAULT
    },
    Runtime {
        name: "Lua",
        modules: "lua liblua",
        programs: "lua",
        functions: &[
            "luaB_* luaC_* luaD_* luaE_* luaF_* luaG_* luaH_* luaK_* luaM_* luaO_* luaS_* luaT_* luaV_* luaX_* \
            luaY_* luaZ_* f_call f_Ccall f_parser ccall precallC auxresume singlestep propagatemark reallymarkobject \
            traversetable sweeplist sweepstep freeobj internshrstr l_alloc l_strcmp auxsort sort_comp str_gsub \
            str_find_aux gmatch_aux match_class classend tconcat tinsert tremove ipairsaux",
            LUA_API,
        ],
        files: "lapi.c lauxlib.c lbaselib.c lcode.c lcorolib.c ldebug.c ldo.c lfunc.c lgc.c llex.c lmathlib.c lmem.c \
            lobject.c lparser.c lstate.c lstring.c lstrlib.c ltable.c ltablib.c ltm.c lvm.c",
        ..DEFAULT
    },
    Runtime {
        name: "LuaJIT",
        modules: "luajit libluajit",
        programs: "luajit",
        functions: &["lj_*", LUA_API],
        files: "lj_*.c",
        has_nameless_code: true,
        ..DEFAULT
    },
    Runtime {
        name: "V8",
        signs: "Builtin:* v8::internal::*",
        modules: "libuv",
        programs: "node nodejs libnode",
        // Some of the compiler's names are too long to demangle.
        functions: &[
            "v8::* _ZN2v8* _ZNK2v8* node::* cppgc::* heap::base::* unibrow::* simdutf::* v8impl::* Builtins_* napi_* \
            uv_* PushAllRegistersAndIterateStack",
        ],
        ..DEFAULT
    },
    Runtime {
        name: "HotSpot",
        signs: "JavaCalls::* call_stub",
        modules: "libjvm libjava libjimage libverify",
        programs: "java libjli",
        ..DEFAULT
    },
    Runtime {
        name: "Dart",
        signs: "dart::DartEntry::* InvokeDartCode",
        programs: "dart dartvm",
        functions: &["dart::* Dart_* DRT_* DLRT_* DN_*"],
        is_stub: is_dart_stub,
        ..DEFAULT
    },
];

/// Dart's log does not mark its shared stubs. They have no library and no class, and unlike functions they begin with
/// a capital. A closure's name has a space in it, as only the other stubs' names do.
fn is_dart_stub(name: &str, file: &str, tier: &str) -> bool {
    if tier == BUILTIN {
        return !name.contains("<anonymous closure>");
    }
    tier != "optimized" && file.is_empty() && name.starts_with(char::is_uppercase) && !name.contains('.')
}
