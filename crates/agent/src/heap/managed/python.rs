//! CPython's objects, by wrapping its allocators as `tracemalloc` does.
//!
//! The wrappers keep the context of what they wrap, so the fast path is a jump. Small blocks come from CPython's own arenas.
//! Larger ones come from `malloc`, which is kept from counting them again.
//!
//! Wrapping `free` costs more than all the rest. So with the usual allocator a sampled block is asked for too large for an
//! arena, and the hook of libc's `free` sees its end.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use tickscope_guests::{Fields, Text};
use tickscope_probe::heap::managed::{name_class, object_state};
use tickscope_probe::heap::{self, MANAGED, NATIVE, TakenBlock, may_be_sampled};
use tickscope_probe::modules::Library;
use tickscope_probe::{OwnMemory, sys};
use tickscope_unwind::ProcessMemory;

use super::{IS_OVER, Runtime, Status, function, interval, record, stop_if_program_is_over};

type Pointer = *mut c_void;
type Malloc = unsafe extern "C" fn(Pointer, usize) -> Pointer;
type Calloc = unsafe extern "C" fn(Pointer, usize, usize) -> Pointer;
type Realloc = unsafe extern "C" fn(Pointer, Pointer, usize) -> Pointer;
type Free = unsafe extern "C" fn(Pointer, Pointer);

/// `PyMemAllocatorEx`: a context, and then `malloc`, `calloc`, `realloc` and `free`.
type Allocator = [usize; 5];

// The domains of allocator: for what objects own, such as a list's items, and for objects.
const BUFFERS: usize = 1;
const OBJECTS: usize = 2;
const BUFFER_CLASS: &[u8] = b"[buffer]";

/// The largest block that CPython takes from its arenas.
const MAX_SMALL_BYTES: usize = 512;
/// At shorter intervals, making every sampled block that large would add much to the heap.
const MIN_INTERVAL_TO_ENLARGE: u64 = 16 << 10;
/// Where a block can have its object's type: after none, one or two of the headers that can precede an object. A
/// free-threaded build has it at the last two.
const TYPE_OFFSETS: [u64; 3] = [8, 24, 40];
// From a type's own type to its name and to its flags.
const TYPE_TO_NAME: u64 = 16;
const TYPE_TO_FLAGS: u64 = 160;
const IS_METATYPE: u64 = 1 << 31;
/// A thread's unnamed object is its address, with the number of offsets that lie inside it in these bits.
const OFFSET_COUNT: u64 = 3;

/// The functions that are wrapped, by domain and by place in an [`Allocator`].
static WRAPPED: [[AtomicUsize; 5]; 3] = [const { [const { AtomicUsize::new(0) }; 5] }; 3];
/// Blocks below this size never come from `malloc`.
static SMALL_BYTES: AtomicUsize = AtomicUsize::new(0);
static IS_WRAPPED: AtomicBool = AtomicBool::new(false);
static ENLARGES_SAMPLES: AtomicBool = AtomicBool::new(false);
/// The address of `PyType_Type`, and the offset of an object's type.
static TYPE_TYPE: AtomicU64 = AtomicU64::new(0);
static TYPE_OFFSET: AtomicU64 = AtomicU64::new(0);

/// # Safety
///
/// `F` is the type of the function at this place.
#[inline(always)]
unsafe fn wrapped<const DOMAIN: usize, const PLACE: usize, F: Copy>() -> F {
    #[allow(clippy::indexing_slicing, reason = "both indexes are constants")]
    let address = WRAPPED[DOMAIN][PLACE].load(Relaxed);
    // SAFETY: passed on to the caller. It is stored before its wrapper is installed.
    unsafe { core::mem::transmute_copy(&address) }
}

pub fn prepare(library: Library<'_>) -> Option<()> {
    // SAFETY: these are their types in every CPython 3.
    let (get, set) = unsafe {
        (
            function::<extern "C" fn(c_int, &mut Allocator)>(library, c"PyMem_GetAllocator")?,
            function::<extern "C" fn(c_int, &Allocator)>(library, c"PyMem_SetAllocator")?,
        )
    };
    find_type_offset(library);
    let enlarges = interval() >= MIN_INTERVAL_TO_ENLARGE && has_usual_allocator(library) == Some(true);
    ENLARGES_SAMPLES.store(enlarges, Relaxed);
    IS_WRAPPED.store(true, Relaxed);
    let hooks = |domain| if domain == BUFFERS { wrappers::<BUFFERS>() } else { wrappers::<OBJECTS>() };
    for domain in [BUFFERS, OBJECTS] {
        let (mut allocator, mut wrapper) = (Allocator::default(), hooks(domain));
        get(domain as c_int, &mut allocator);
        for (place, address) in WRAPPED.get(domain)?.iter().zip(allocator) {
            place.store(address, Relaxed);
        }
        wrapper[0] = allocator[0];
        if enlarges {
            wrapper[4] = allocator[4];
        }
        set(domain as c_int, &wrapper);
    }
    if is_python_the_program() {
        let is_over =
            library.plain_function(c"Py_IsFinalizing").or(library.plain_function(c"_Py_IsFinalizing"));
        IS_OVER.store(is_over.unwrap_or(0), Relaxed);
    }
    Runtime::Python.set_status(Status::Sampled);
    Some(())
}

/// Whether large blocks come straight from the `malloc` that we hook.
fn has_usual_allocator(library: Library<'_>) -> Option<bool> {
    // SAFETY: the function takes nothing, and gives null or a constant C string.
    let name = unsafe {
        let name =
            function::<extern "C" fn() -> *const c_char>(library, c"_PyMem_GetCurrentAllocatorName")?();
        CStr::from_ptr(name.as_ref()?)
    };
    Some(name == c"pymalloc" && Library::program()?.definition(c"malloc").is_none())
}

fn wrappers<const DOMAIN: usize>() -> Allocator {
    [
        0,
        malloc::<DOMAIN> as Malloc as usize,
        calloc::<DOMAIN> as Calloc as usize,
        realloc::<DOMAIN> as Realloc as usize,
        free::<DOMAIN> as Free as usize,
    ]
}

/// `PyType_Type` is its own type. A program that refers to it may hold the copy that everyone uses.
fn find_type_offset(library: Library<'_>) -> Option<()> {
    let in_module = |module: Library<'_>| module.plain_function(c"PyType_Type");
    let address = Library::program().and_then(in_module).or_else(|| in_module(library))? as u64;
    let offset =
        TYPE_OFFSETS.into_iter().find(|&offset| OwnMemory.u64_at(address, offset) == Some(address))?;
    TYPE_TYPE.store(address, Relaxed);
    TYPE_OFFSET.store(offset, Relaxed);
    Some(())
}

/// A host can go on long after it has ended its Python.
fn is_python_the_program() -> bool {
    let mut path = [0; 512];
    let name = sys::read_link(c"/proc/self/exe", &mut path)
        .and_then(|path| path.rsplit(|&byte| byte == b'/').next());
    name.is_some_and(|name| name.starts_with(b"python"))
}

/// Whether an allocation can take the fast path. If so, it has been counted.
#[inline(always)]
fn passes(size: usize) -> bool {
    let left = &object_state().left;
    let (rest, is_due) = left.get().overflowing_sub(size as u64);
    if size >= SMALL_BYTES.load(Relaxed) || is_due || rest == 0 {
        return false;
    }
    left.set(rest);
    true
}

// SAFETY, for every call of a wrapped function below: CPython's arguments are passed on to the function that it had.

unsafe extern "C" fn malloc<const DOMAIN: usize>(context: Pointer, size: usize) -> Pointer {
    #[cold]
    #[inline(never)]
    unsafe extern "C" fn slow<const DOMAIN: usize>(context: Pointer, size: usize) -> Pointer {
        // SAFETY: see above.
        sampling(DOMAIN, size, true, |size| unsafe { wrapped::<DOMAIN, 1, Malloc>()(context, size) })
    }
    // SAFETY: see above.
    unsafe {
        if passes(size) {
            wrapped::<DOMAIN, 1, Malloc>()(context, size)
        } else {
            slow::<DOMAIN>(context, size)
        }
    }
}

unsafe extern "C" fn calloc<const DOMAIN: usize>(context: Pointer, count: usize, size: usize) -> Pointer {
    let bytes = count.saturating_mul(size);
    // SAFETY: see above.
    let call = |bytes| unsafe { wrapped::<DOMAIN, 2, Calloc>()(context, 1, bytes) };
    if passes(bytes) { call(bytes) } else { sampling(DOMAIN, bytes, false, call) }
}

unsafe extern "C" fn realloc<const DOMAIN: usize>(context: Pointer, old: Pointer, size: usize) -> Pointer {
    // SAFETY: see above.
    let call = |size| unsafe { wrapped::<DOMAIN, 3, Realloc>()(context, old, size) };
    if !may_be_sampled(old as u64) && passes(size) {
        // A large block that shrinks stays with `malloc`.
        return heap::countdown().leaving_out(|| call(size)).0;
    }
    name_last_object();
    let taken = [MANAGED, NATIVE].map(|heap| TakenBlock::take(heap, old as u64));
    sampling(DOMAIN, size, old.is_null(), |size| {
        let block = call(size);
        for taken in taken.into_iter().flatten() {
            taken.settle(block.is_null().then_some(old as u64));
        }
        block
    })
}

unsafe extern "C" fn free<const DOMAIN: usize>(context: Pointer, block: Pointer) {
    #[cold]
    #[inline(never)]
    unsafe extern "C" fn slow<const DOMAIN: usize>(context: Pointer, block: Pointer) {
        before_free(block as u64);
        // Under CPython's debugging hooks, `malloc` knows the block by another address.
        heap::freed(NATIVE, block as u64);
        // SAFETY: see above.
        unsafe { wrapped::<DOMAIN, 4, Free>()(context, block) }
    }
    // SAFETY: see above.
    unsafe {
        if may_be_sampled(block as u64) {
            slow::<DOMAIN>(context, block)
        } else {
            wrapped::<DOMAIN, 4, Free>()(context, block)
        }
    }
}

/// Call it before a block that may have been sampled is freed.
#[inline]
pub fn before_free(address: u64) {
    if !IS_WRAPPED.load(Relaxed) {
        return;
    }
    if object_state().unnamed.get() & !OFFSET_COUNT == address {
        name_last_object();
    }
    stop_if_program_is_over();
    heap::freed(MANAGED, address);
}

/// Counts an allocation that did not pass, and returns whether it is to be sampled.
fn is_due(size: u64) -> bool {
    // A gap has no memory, so a new one can be drawn at any moment.
    let left = match object_state().left.get() {
        0 => {
            // Python can allocate before sampling has begun, and must not get a gap without end.
            let drawn_with = if heap::interval() == 0 { interval() } else { heap::interval() };
            object_state().interval.set(drawn_with);
            heap::countdown().draw_gap(drawn_with)
        }
        left => left,
    };
    object_state().left.set(left.saturating_sub(size));
    size >= left
}

/// The slow path of an allocation. `is_blank` says that the block's contents are undefined.
#[inline(never)]
fn sampling(domain: usize, size: usize, is_blank: bool, allocate: impl FnOnce(usize) -> Pointer) -> Pointer {
    name_last_object();
    let is_sampled = is_due(size as u64);
    let interval = object_state().interval.get();
    let is_enlarged = is_sampled && size <= MAX_SMALL_BYTES && ENLARGES_SAMPLES.load(Relaxed);
    let (block, is_from_malloc) =
        heap::countdown().leaving_out(|| allocate(if is_enlarged { MAX_SMALL_BYTES + 1 } else { size }));
    // Under `PYTHONMALLOC=malloc` none is ever found. The debugging hooks make each block a little larger.
    if size < MAX_SMALL_BYTES / 2 && !is_from_malloc && SMALL_BYTES.load(Relaxed) == 0 {
        SMALL_BYTES.store(MAX_SMALL_BYTES - 32, Relaxed);
    }
    if !is_sampled || block.is_null() || (ENLARGES_SAMPLES.load(Relaxed) && !is_from_malloc) {
        return block;
    }
    stop_if_program_is_over();
    let (state, address, size) = (object_state(), block as u64, size as u64);
    let heap = if is_from_malloc && !is_enlarged { NATIVE } else { MANAGED };
    if !record(heap, address, size, interval) {
        return block;
    }
    if domain == BUFFERS {
        name_class(heap, address, BUFFER_CLASS);
        return block;
    }
    let offsets = TYPE_OFFSETS.into_iter().filter(|&offset| offset.wrapping_add(8) <= size);
    if is_blank {
        for offset in offsets.clone() {
            // SAFETY: the word is in the new block. Left as it is, it could have the type of the block's last object.
            unsafe { block.byte_add(offset as usize).cast::<u64>().write(0) };
        }
    }
    // With no gap left, this thread's next allocation takes the slow path, by when the object has its type.
    state.unnamed.set(address | offsets.count() as u64);
    block
}

#[inline]
fn name_last_object() {
    match object_state().unnamed.replace(0) {
        0 => {}
        unnamed => {
            sys::keeping_errno(|| name_object(unnamed & !OFFSET_COUNT, (unnamed & OFFSET_COUNT) as usize))
        }
    }
}

/// Another thread may have freed the block, so the kernel does the reading.
#[cold]
fn name_object(address: u64, offset_count: usize) {
    let mut words = [[0; 8]; 6];
    OwnMemory.read(address, words.as_flattened_mut());
    let word_at = |offset: &u64| words.get(*offset as usize / 8).map(|&bytes| u64::from_le_bytes(bytes));
    let mut name = Text::<128>::default();
    let mut candidates = TYPE_OFFSETS.iter().take(offset_count).filter_map(word_at);
    if candidates.find_map(|candidate| push_type_name(candidate, &mut name)).is_none() {
        name.truncate(0);
        name.push(BUFFER_CLASS);
    }
    name_class(MANAGED, address, name.as_bytes()).or_else(|| name_class(NATIVE, address, name.as_bytes()));
}

/// Returns `None` unless there is a type at this address.
fn push_type_name(address: u64, name: &mut Text<128>) -> Option<()> {
    let (type_type, offset) = (TYPE_TYPE.load(Relaxed), TYPE_OFFSET.load(Relaxed));
    if !tickscope_guests::could_be_pointer(address) {
        return None;
    }
    let metatype = OwnMemory.pointer_at(address, offset)?;
    let is_metatype = || {
        let flags = OwnMemory.u64_at(metatype, offset.wrapping_add(TYPE_TO_FLAGS))?;
        Some(flags & IS_METATYPE != 0 && OwnMemory.u64_at(metatype, offset)? == type_type)
    };
    if metatype != type_type && !is_metatype()? {
        return None;
    }
    name.push_c_string(&OwnMemory, OwnMemory.u64_at(address, offset.wrapping_add(TYPE_TO_NAME))?)
}
