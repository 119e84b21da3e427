//! The offsets, sizes and addresses that we take from HotSpot's tables of its own structures (`vmStructs.cpp`).
//!
//! To use another, add a row to the list. `Type::field` is a field's offset, or its address if it is static, and `Type` is
//! a size. Where a field has moved or been renamed, its row has each name.

use tickscope_reader::{Fields, Text};
use tickscope_unwind::ProcessMemory;

use super::detect::Exports;

macro_rules! rows {
    (required { $($required:ident = $($name:literal)|+,)* } optional { $($optional:ident = $($other:literal)|+,)* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Row {
            $($required,)*
            $($optional,)*
        }

        const NAMES: &[(&str, Row)] = &[$($(($name, Row::$required),)+)* $($(($other, Row::$optional),)+)*];
        const REQUIRED_ROWS: usize = [$(Row::$required),*].len();
        pub const ROWS: usize = [$(Row::$required,)* $(Row::$optional,)*].len();
    };
}

rows! {
    // Every version has these. A JVM that lacks one is not read.
    required {
        CallStubReturn = "StubRoutines::_call_stub_return_address",
        InterpreterQueue = "AbstractInterpreter::_code",
        QueueBuffer = "StubQueue::_stub_buffer",
        QueueEnd = "StubQueue::_queue_end",
        ArrayLength = "GrowableArrayBase::_len" | "GenericGrowableArray::_len",
        ArrayData = "GrowableArray<int>::_data",
        HeapMemory = "CodeHeap::_memory",
        HeapSegmentMap = "CodeHeap::_segmap",
        HeapSegmentShift = "CodeHeap::_log2_segment_size",
        SpaceStart = "VirtualSpace::_low_boundary",
        SpaceEnd = "VirtualSpace::_high_boundary",
        BlockHeaderSize = "HeapBlock",
        BlockIsUsed = "HeapBlock::Header::_used",
        BlobName = "CodeBlob::_name",
        BlobHeaderSize = "CodeBlob::_header_size",
        BlobDataOffset = "CodeBlob::_data_offset",
        BlobFrameWords = "CodeBlob::_frame_size",
        BlobFrameComplete = "CodeBlob::_frame_complete_offset",
        NmethodSize = "nmethod",
        NmethodMethod = "nmethod::_method" | "CompiledMethod::_method",
        NmethodId = "nmethod::_compile_id",
        NmethodLevel = "nmethod::_comp_level",
        NmethodOsrEntry = "nmethod::_osr_entry_point",
        NmethodExceptionOffset = "nmethod::_exception_offset",
        NmethodOriginalPcOffset = "nmethod::_orig_pc_offset",
        NmethodPcsOffset = "nmethod::_scopes_pcs_offset",
        PcDescSize = "PcDesc",
        PcDescOffset = "PcDesc::_pc_offset",
        PcDescScope = "PcDesc::_scope_decode_offset",
        MethodConstMethod = "Method::_constMethod",
        ConstMethodSize = "ConstMethod",
        ConstMethodPool = "ConstMethod::_constants",
        ConstMethodFlags = "ConstMethod::_flags" | "ConstMethod::_flags._flags",
        ConstMethodCodeSize = "ConstMethod::_code_size",
        ConstMethodNameIndex = "ConstMethod::_name_index",
        PoolSize = "ConstantPool",
        PoolClass = "ConstantPool::_pool_holder",
        ClassName = "Klass::_name",
        ClassPool = "InstanceKlass::_constants",
        SymbolLength = "Symbol::_length",
        SymbolBody = "Symbol::_body",
        ThreadStackBase = "JavaThread::_stack_base" | "Thread::_stack_base",
        ThreadStackSize = "JavaThread::_stack_size" | "Thread::_stack_size",
        ThreadAnchor = "JavaThread::_anchor",
        ThreadDeoptimized = "JavaThread::_vframe_array_head",
        CallWrapperAnchor = "JavaCallWrapper::_anchor",
        AnchorSp = "JavaFrameAnchor::_last_Java_sp",
        AnchorPc = "JavaFrameAnchor::_last_Java_pc",
        AnchorFp = "JavaFrameAnchor::_last_Java_fp",
        DeoptimizedSize = "vframeArray",
        DeoptimizedCount = "vframeArray::_frames",
        ElementSize = "vframeArrayElement",
        ElementMethod = "vframeArrayElement::_method",
        ElementBytecode = "vframeArrayElement::_bci",
    }
    optional {
        OnlyHeap = "CodeCache::_heap",
        Heaps = "CodeCache::_heaps",
        BlobCodeBegin = "CodeBlob::_code_begin",
        BlobCodeEnd = "CodeBlob::_code_end",
        BlobCodeOffset = "CodeBlob::_code_offset",
        BlobMutableData = "CodeBlob::_mutable_data",
        BlobRelocationSize = "CodeBlob::_relocation_size",
        NmethodDeoptBegin = "CompiledMethod::_deopt_handler_begin",
        NmethodDeoptOffset = "nmethod::_deopt_handler_offset" | "nmethod::_deoptimize_offset",
        NmethodHandleDeoptBegin = "CompiledMethod::_deopt_mh_handler_begin",
        NmethodHandleDeoptOffset = "nmethod::_deopt_mh_handler_offset" | "nmethod::_deoptimize_mh_offset",
        NmethodScopesBegin = "CompiledMethod::_scopes_data_begin",
        NmethodScopesOffset = "nmethod::_scopes_data_offset",
        NmethodImmutableData = "nmethod::_immutable_data",
        NmethodDependenciesOffset = "nmethod::_dependencies_offset",
        NmethodMetadataOffset = "nmethod::_metadata_offset",
        PoolFileIndex = "ConstantPool::_source_file_name_index",
        ClassFileIndex = "InstanceKlass::_source_file_name_index",

        Flags = "JVMFlag::flags" | "Flag::flags",
        FlagCount = "JVMFlag::numFlags" | "Flag::numFlags",
        FlagSize = "JVMFlag" | "Flag",
        FlagName = "JVMFlag::_name" | "Flag::_name",
        FlagAddress = "JVMFlag::_addr" | "Flag::_addr",
        FlagBits = "JVMFlag::_flags" | "Flag::_flags",

        ThreadObject = "JavaThread::_threadObj",
        ThreadState = "JavaThread::_thread_state",
        NamedThreadName = "NamedThread::_name",
        CompilerEnvironment = "CompilerThread::_env",

        KnownClasses = "vmClasses::_klasses[static_cast<int>(vmClassID::Object_klass_knum)]"
            | "SystemDictionary::_well_known_klasses[SystemDictionary::Object_klass_knum]",
        ClassLayout = "Klass::_layout_helper",
        ClassFields = "InstanceKlass::_fields",
        ClassFieldCount = "InstanceKlass::_java_fields_count",
        ClassFieldStream = "InstanceKlass::_fieldinfo_stream",
        ClassMethods = "InstanceKlass::_methods",
        MethodCode = "Method::_code",

        JavaHeap = "Universe::_collectedHeap",
        IsCollecting = "CollectedHeap::_is_stw_gc_active" | "CollectedHeap::_is_gc_active",
        Collections = "CollectedHeap::_total_collections",
        ReferenceBase = "CompressedOops::_base" | "CompressedOops::_narrow_oop._base" | "Universe::_narrow_oop._base",
        ReferenceShift = "CompressedOops::_shift" | "CompressedOops::_narrow_oop._shift" | "Universe::_narrow_oop._shift",

        XGlobals = "XGlobalsForVMStructs::_instance_p",
        XHeap = "XCollectedHeap::_heap",
        XForwardingSize = "XForwarding",
        ZGlobals = "ZGlobalsForVMStructs::_instance_p",
        ZHeap = "ZCollectedHeap::_heap",
        ZForwardingSize = "ZForwarding",
        ZGoodMask = "XGlobalsForVMStructs::_XAddressGoodMask" | "ZGlobalsForVMStructs::_ZAddressGoodMask",
        ZStaleMask = "XGlobalsForVMStructs::_XAddressWeakBadMask" | "ZGlobalsForVMStructs::_ZAddressWeakBadMask",
        ZLoadGoodMask = "ZGlobalsForVMStructs::_ZPointerLoadGoodMask",
        ZForwardingTable = "XHeap::_forwarding_table" | "ZHeap::_forwarding_table",
        ZPageAllocator = "ZHeap::_page_allocator",
        ZPageTable = "ZHeap::_page_table",
    }
}

/// The value of each row plus one, or zero if this JVM lacks it.
pub type Values = [u64; ROWS];

/// The layout of the tables' own entries, which is the same in every version.
const FIELD_ENTRY_BYTES: u64 = 48;
const FIELD_NAME: u64 = 8;
const FIELD_IS_STATIC: u64 = 24;
const FIELD_OFFSET: u64 = 32;
const FIELD_ADDRESS: u64 = 40;
const TYPE_ENTRY_BYTES: u64 = 40;
const TYPE_SIZE: u64 = 32;
const MAX_ENTRIES: u64 = 4096;

/// Longer than any name in the list.
type Name = Text<80>;

/// Fills in the rows that the tables have. It returns `None` if they cannot be read, as before the library is relocated.
pub fn read(memory: &dyn ProcessMemory, exports: Exports, values: &mut Values) -> Option<()> {
    values.fill(0);
    if memory.read_u64(exports.field_stride)? != FIELD_ENTRY_BYTES
        || memory.read_u64(exports.type_stride)? != TYPE_ENTRY_BYTES
    {
        return None;
    }
    read_fields(memory, memory.pointer_at(exports.fields, 0)?, values)?;
    read_sizes(memory, memory.pointer_at(exports.types, 0)?, values)
}

pub fn has_required_rows(values: &Values) -> bool {
    values.iter().take(REQUIRED_ROWS).all(|&value| value != 0)
}

fn read_fields(memory: &dyn ProcessMemory, table: u64, values: &mut Values) -> Option<()> {
    let mut name = Name::default();
    // The entries of a type follow each other, and most types are of no use to us.
    let (mut last_type, mut type_length, mut is_wanted) = (0, 0, false);
    for index in 0..MAX_ENTRIES {
        let entry = table.wrapping_add(index.wrapping_mul(FIELD_ENTRY_BYTES));
        let type_name = memory.read_u64(entry)?;
        if type_name == 0 {
            return Some(());
        }
        if type_name != last_type {
            name.truncate(0);
            name.push_c_string(memory, type_name)?;
            name.push(b"::");
            (last_type, type_length) = (type_name, name.as_bytes().len());
            is_wanted = NAMES.iter().any(|(wanted, _)| wanted.as_bytes().starts_with(name.as_bytes()));
        }
        if is_wanted {
            name.truncate(type_length);
            name.push_c_string(memory, memory.u64_at(entry, FIELD_NAME)?)?;
            if let Some(value) = value_named(values, &name) {
                *value = place_of_field(memory, entry)?.wrapping_add(1);
            }
        }
    }
    None
}

/// The offset or the address of one field that has no row. It reads the whole table.
pub fn find_field(memory: &dyn ProcessMemory, exports: Exports, owner: &str, field: &str) -> Option<u64> {
    let table = memory.pointer_at(exports.fields, 0)?;
    let is = |address: u64, wanted: &str| {
        let mut name = Name::default();
        name.push_c_string(memory, address).is_some() && name.as_bytes() == wanted.as_bytes()
    };
    let (mut last_type, mut is_wanted) = (0, false);
    for index in 0..MAX_ENTRIES {
        let entry = table.wrapping_add(index.wrapping_mul(FIELD_ENTRY_BYTES));
        let type_name = memory.read_u64(entry).filter(|&name| name != 0)?;
        if core::mem::replace(&mut last_type, type_name) != type_name {
            is_wanted = is(type_name, owner);
        }
        if is_wanted && is(memory.u64_at(entry, FIELD_NAME)?, field) {
            return place_of_field(memory, entry);
        }
    }
    None
}

fn place_of_field(memory: &dyn ProcessMemory, entry: u64) -> Option<u64> {
    memory
        .u64_at(entry, if memory.u32_at(entry, FIELD_IS_STATIC)? == 0 { FIELD_OFFSET } else { FIELD_ADDRESS })
}

fn read_sizes(memory: &dyn ProcessMemory, table: u64, values: &mut Values) -> Option<()> {
    let mut name = Name::default();
    for index in 0..MAX_ENTRIES {
        let entry = table.wrapping_add(index.wrapping_mul(TYPE_ENTRY_BYTES));
        let type_name = memory.read_u64(entry)?;
        if type_name == 0 {
            return Some(());
        }
        name.truncate(0);
        name.push_c_string(memory, type_name)?;
        if let Some(value) = value_named(values, &name) {
            *value = memory.u64_at(entry, TYPE_SIZE)?.wrapping_add(1);
        }
    }
    None
}

fn value_named<'a>(values: &'a mut Values, name: &Name) -> Option<&'a mut u64> {
    let &(_, row) = NAMES.iter().find(|(wanted, _)| wanted.as_bytes() == name.as_bytes())?;
    values.get_mut(row as usize)
}
