//! As a JVMTI agent, the agent tells the collector of compiled methods as they come, and how to read interpreted ones.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ptr::null_mut;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use tickscope_probe::{self as probe, link, sys};
use tickscope_wire::runtimes::notice;

use super::buffer::Buffer;

/// A pointer to a pointer to a table of functions.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Interface(*const *const usize);

type Method = *mut c_void;

const JVMTI_1_0: c_int = 0x3001_0000;
// Functions, numbered from 1 as the specifications have them.
const GET_ENV: usize = 7;
const SET_EVENT_NOTIFICATION_MODE: usize = 2;
const DEALLOCATE: usize = 47;
const GET_CLASS_SIGNATURE: usize = 48;
const GET_SOURCE_FILE_NAME: usize = 50;
const GET_METHOD_NAME: usize = 64;
const GET_METHOD_DECLARING_CLASS: usize = 65;
const GET_LINE_NUMBER_TABLE: usize = 70;
const SET_EVENT_CALLBACKS: usize = 122;
const ADD_CAPABILITIES: usize = 142;
/// Source file names, line numbers, and events for compiled methods.
const CAPABILITIES: [u32; 4] = [1 << 11 | 1 << 12 | 1 << 27, 0, 0, 0];
/// A compiled method's load and unload, and other generated code. The first of all events is number 50.
const EVENTS: [usize; 3] = [68, 69, 70];
const INLINE_RECORD: c_int = 2;
/// The types whose layouts the collector needs.
const TYPES: [&[u8]; 8] = [
    b"Method",
    b"ConstMethod",
    b"ConstantPool",
    b"Klass",
    b"InstanceKlass",
    b"Symbol",
    b"CodeBlob",
    b"nmethod",
];

#[repr(C)]
struct Record {
    kind: c_int,
    versions: [c_int; 2],
    next: *const Record,
    // These are there only in an `INLINE_RECORD`.
    place_count: c_int,
    places: *const Place,
}

/// The calls that the code up to `pc` is for, innermost first.
#[repr(C)]
struct Place {
    pc: u64,
    depth: c_int,
    methods: *const Method,
    bytecodes: *const c_int,
}

#[repr(C)]
struct Line {
    bytecode: i64,
    line: c_int,
}

/// # Safety
///
/// There are that many items, unless the pointer is null.
unsafe fn list<'a, T>(items: *const T, count: c_int) -> &'a [T] {
    if items.is_null() || count <= 0 {
        return &[];
    }
    // SAFETY: passed on to the caller.
    unsafe { core::slice::from_raw_parts(items, count as usize) }
}

impl Interface {
    /// Every function used here takes at most four words after the interface, and returns zero on success.
    ///
    /// # Safety
    ///
    /// The arguments are those that the function takes.
    unsafe fn call(self, number: usize, [first, second, third, fourth]: [usize; 4]) -> Option<()> {
        // SAFETY: passed on to the caller. One of the functions is variadic, and the others cannot tell.
        unsafe {
            let function = self.0.read().add(number.wrapping_sub(1)).read();
            let function = core::mem::transmute::<
                usize,
                unsafe extern "C" fn(Self, usize, usize, usize, ...) -> c_int,
            >(function);
            (function(self, first, second, third, fourth) == 0).then_some(())
        }
    }

    /// # Safety
    ///
    /// The function gives a text for `subject` through its second argument.
    unsafe fn put_text(self, number: usize, subject: usize, out: &mut Buffer) {
        let mut text = null_mut::<c_char>();
        // SAFETY: passed on to the caller. The text is ours to deallocate.
        unsafe {
            let is_there =
                self.call(number, [subject, &raw mut text as usize, 0, 0]).is_some() && !text.is_null();
            out.put_text(if is_there { CStr::from_ptr(text).to_bytes() } else { b"" });
            self.call(DEALLOCATE, [text as usize, 0, 0, 0]);
        }
    }

    /// # Safety
    ///
    /// The method is one that the JVM has just given.
    unsafe fn put_method(self, method: Method, out: &mut Buffer) {
        let (mut class, mut count, mut lines) = (0_usize, 0, null_mut::<Line>());
        out.put_number(method as u64);
        // SAFETY: each call gets what it takes. The table is ours to deallocate, and the JVM frees the class's reference.
        unsafe {
            self.call(GET_METHOD_DECLARING_CLASS, [method as usize, &raw mut class as usize, 0, 0]);
            self.put_text(GET_CLASS_SIGNATURE, class, out);
            self.put_text(GET_METHOD_NAME, method as usize, out);
            self.put_text(GET_SOURCE_FILE_NAME, class, out);
            self.call(
                GET_LINE_NUMBER_TABLE,
                [method as usize, &raw mut count as usize, &raw mut lines as usize, 0],
            );
            out.put_number(list(lines, count).len() as u64);
            for line in list(lines, count) {
                out.put_number(line.bytecode as u64);
                out.put_number(line.line as u64);
            }
            self.call(DEALLOCATE, [lines as usize, 0, 0, 0]);
        }
    }
}

fn publish(tag: u64, fields: &Buffer) -> Option<()> {
    let mut notice = Buffer::new();
    notice.put_number(tag);
    notice.put_text(fields.contents()?);
    let bytes = notice.contents()?;
    // SAFETY: the bytes are given with their length.
    unsafe { (link::OWN.publish)(bytes.as_ptr(), bytes.len()) };
    Some(())
}

/// The first fields of a notice of code.
///
/// # Safety
///
/// The code is readable.
unsafe fn describe_code(name: &[u8], address: *const u8, length: c_int) -> Buffer {
    let mut fields = Buffer::new();
    fields.put_number(sys::now_ns());
    fields.put_number(address as u64);
    // SAFETY: passed on to the caller.
    fields.put_text(unsafe { list(address, length) });
    fields.put_text(name);
    fields
}

unsafe extern "C" fn on_load(
    jvmti: Interface,
    method: Method,
    length: c_int,
    address: *const u8,
    _: c_int,
    _: usize,
    mut record: *const Record,
) {
    if !probe::is_sampling() {
        return;
    }
    // SAFETY: the JVM keeps the code, the methods and the records valid for the length of the call.
    unsafe {
        let mut fields = describe_code(b"", address, length);
        while !record.is_null() && (*record).kind != INLINE_RECORD {
            record = (*record).next;
        }
        let places = if record.is_null() { &[] } else { list((*record).places, (*record).place_count) };
        let mut distinct = Buffer::new();
        for method in [method].iter().chain(places.iter().flat_map(|place| list(place.methods, place.depth)))
        {
            let id = (*method as usize).to_ne_bytes();
            if !distinct.contents().unwrap_or_default().as_chunks().0.iter().rev().any(|known| *known == id) {
                distinct.put(&id);
            }
        }
        let (methods, _) = distinct.contents().unwrap_or_default().as_chunks();
        fields.put_number(methods.len() as u64);
        for &id in methods {
            jvmti.put_method(usize::from_ne_bytes(id) as Method, &mut fields);
        }
        fields.put_number(places.len() as u64);
        for place in places {
            let calls = list(place.methods, place.depth).iter().zip(list(place.bytecodes, place.depth));
            fields.put_number(place.pc.wrapping_sub(address as u64));
            fields.put_number(calls.len() as u64);
            for (&method, &bytecode) in calls {
                fields.put_number(method as u64);
                fields.put_number(bytecode.max(0) as u64);
            }
        }
        publish(notice::JAVA_CODE, &fields);
    }
}

extern "C" fn on_unload(_: Interface, _: Method, address: u64) {
    let mut fields = Buffer::new();
    fields.put_number(sys::now_ns());
    fields.put_number(address);
    publish(notice::JAVA_UNLOAD, &fields);
}

unsafe extern "C" fn on_stub(_: Interface, name: *const c_char, address: *const u8, length: c_int) {
    // SAFETY: the JVM gives a C string and its code.
    unsafe {
        let name = if name.is_null() { b"stub" } else { CStr::from_ptr(name).to_bytes() };
        publish(notice::JAVA_CODE, &describe_code(name, address, length));
        if name == b"Interpreter" {
            probe::hints::set_hotspot_interpreter(
                address as u64..(address as u64).wrapping_add(length as u64),
            );
        }
    }
}

/// One of the tables in which HotSpot describes its own types to debuggers. Each entry gives the words at the named
/// offsets.
///
/// # Safety
///
/// The names are those of such a table, of its stride and of its entries' offsets. The first is that of the type's name.
unsafe fn table<const N: usize>(
    table: &CStr,
    stride: &CStr,
    offsets: [&CStr; N],
) -> Option<impl Iterator<Item = [usize; N]> + Clone + use<N>> {
    // SAFETY: passed on to the caller. An entry with no type ends the table.
    unsafe {
        let word = |name: &CStr| probe::modules::exported(name).map(|address| address.cast::<usize>().read());
        let (start, stride, offsets) =
            (word(table).filter(|&start| start != 0)?, word(stride)?, offsets.map(word));
        let offsets = offsets.iter().all(Option::is_some).then(|| offsets.map(Option::unwrap_or_default))?;
        let entries = (start..usize::MAX)
            .step_by(stride.max(1))
            .map(move |entry| offsets.map(|offset| (entry.wrapping_add(offset) as *const usize).read()));
        let ended = entries
            .map_while(|entry| Some((CStr::from_ptr((*entry.first()? as *const c_char).as_ref()?), entry)));
        Some(ended.filter(|(name, _)| TYPES.contains(&name.to_bytes())).map(|(_, entry)| entry))
    }
}

fn publish_layout() -> Option<()> {
    let mut out = Buffer::new();
    // SAFETY: these are HotSpot's names, and its entries hold C strings.
    unsafe {
        let text = |address: usize| {
            (address as *const c_char).as_ref().map_or(&[][..], |text| CStr::from_ptr(text).to_bytes())
        };
        let offsets = [
            c"gHotSpotVMStructEntryTypeNameOffset",
            c"gHotSpotVMStructEntryFieldNameOffset",
            c"gHotSpotVMStructEntryOffsetOffset",
        ];
        let fields = table(c"gHotSpotVMStructs", c"gHotSpotVMStructEntryArrayStride", offsets)?;
        let offsets = [c"gHotSpotVMTypeEntryTypeNameOffset", c"gHotSpotVMTypeEntrySizeOffset"];
        let sizes = table(c"gHotSpotVMTypes", c"gHotSpotVMTypeEntryArrayStride", offsets)?;
        let all = fields.chain(sizes.map(|[kind, size]| [kind, 0, size]));
        out.put_number(all.clone().count() as u64);
        for [kind, field, value] in all {
            out.put_text(text(kind));
            out.put_text(text(field));
            out.put_number(value as u64);
        }
    }
    publish(notice::HOTSPOT_LAYOUT, &out)
}

/// It always reports success, because any failure would stop the JVM.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn Agent_OnLoad(vm: Interface, _options: *const c_char, _: usize) -> c_int {
    static IS_LOADED: AtomicBool = AtomicBool::new(false);
    let mut jvmti = Interface(core::ptr::null());
    let mut callbacks = [0_usize; 21];
    [callbacks[18], callbacks[19], callbacks[20]] =
        [on_load as *const (), on_unload as *const (), on_stub as *const ()]
            .map(|callback| callback as usize);
    // SAFETY: the JVM is starting, and each call gets what it takes.
    let mut start = || unsafe {
        super::java::restore_options();
        if !probe::is_sampling() || IS_LOADED.swap(true, Relaxed) {
            return None;
        }
        vm.call(GET_ENV, [&raw mut jvmti as usize, JVMTI_1_0 as usize, 0, 0])?;
        jvmti.call(ADD_CAPABILITIES, [CAPABILITIES.as_ptr() as usize, 0, 0, 0])?;
        jvmti.call(SET_EVENT_CALLBACKS, [callbacks.as_ptr() as usize, size_of_val(&callbacks), 0, 0])?;
        publish_layout();
        EVENTS.into_iter().try_for_each(|event| jvmti.call(SET_EVENT_NOTIFICATION_MODE, [1, event, 0, 0]))
    };
    start();
    0
}
