//! Finding the fields and methods of the Java classes that the JVM itself knows (`vmClassMacros.hpp`, `fieldInfo.hpp`).
//!
//! The JVM lays out each class as it loads it, by the options that it was given, so no offset can be known beforehand.

use tickscope_reader::{Fields, Text, digest};

use super::jvm::Jvm;
use super::methods::{push_symbol, symbol_in_pool};
use super::stream::Stream;
use super::tables::Row;

const THREAD: &[u8] = b"java/lang/Thread";
const STRING: &[u8] = b"java/lang/String";
pub const CONTINUATION: &[u8] = b"jdk/internal/vm/Continuation";
pub const STACK_CHUNK: &[u8] = b"jdk/internal/vm/StackChunk";

/// Those above are among this many at the start of the JVM's list.
const CLASSES_SEARCHED: u64 = 96;
const MAX_MEMBERS: u32 = 1024;
const MEMO_KIND: u64 = u64::from_le_bytes(*b"jvmfield");

#[derive(Clone, Copy)]
pub enum Field {
    ThreadName,
    /// The address of its `JavaThread`.
    ThreadInJvm,
    ThreadContinuation,
    StringValue,
    StringCoder,
    ContinuationTail,
    ChunkParent,
    ChunkSize,
    ChunkSp,
    ChunkBottom,
    ChunkArgumentSize,
    /// What `LockSupport.park` was given.
    ThreadBlocker,
}

impl Field {
    fn class_and_name(self) -> (&'static [u8], &'static [u8]) {
        match self {
            Self::ThreadName => (THREAD, b"name"),
            Self::ThreadInJvm => (THREAD, b"eetop"),
            Self::ThreadContinuation => (THREAD, b"cont"),
            Self::ThreadBlocker => (THREAD, b"parkBlocker"),
            Self::StringValue => (STRING, b"value"),
            Self::StringCoder => (STRING, b"coder"),
            Self::ContinuationTail => (CONTINUATION, b"tail"),
            Self::ChunkParent => (STACK_CHUNK, b"parent"),
            Self::ChunkSize => (STACK_CHUNK, b"size"),
            Self::ChunkSp => (STACK_CHUNK, b"sp"),
            Self::ChunkBottom => (STACK_CHUNK, b"bottom"),
            Self::ChunkArgumentSize => (STACK_CHUNK, b"argsize"),
        }
    }

    /// The address of this field of `object`, if this version's class has it.
    pub fn of(self, jvm: &mut Jvm<'_>, object: u64) -> Option<u64> {
        let offset = jvm.remembered(digest(&[MEMO_KIND, self as u64]), |jvm| {
            let (class, name) = self.class_and_name();
            field_offset(jvm, find(jvm, class)?, name)
        })?;
        if offset == 0 { None } else { object.checked_add(offset) }
    }
}

/// The `InstanceKlass` with this name.
pub fn find(jvm: &Jvm<'_>, name: &[u8]) -> Option<u64> {
    let list = jvm.get(Row::KnownClasses)?;
    let mut classes =
        (0..CLASSES_SEARCHED).filter_map(|index| jvm.thread.pointer_at(list, index.wrapping_mul(8)));
    classes.find(|&class| {
        jvm.pointer(class, Row::ClassName).and_then(|symbol| is(jvm, symbol, name)) == Some(true)
    })
}

/// The size of an object of the class. The lowest bit of that word is a flag.
pub fn instance_bytes(jvm: &Jvm<'_>, class: u64) -> Option<u64> {
    Some(u64::from(jvm.u32(class, Row::ClassLayout)? & !7))
}

/// The `nmethod` of the class's method with this name.
pub fn code_of_method(jvm: &Jvm<'_>, class: u64, name: &[u8]) -> Option<u64> {
    let methods = jvm.pointer(class, Row::ClassMethods)?;
    for index in 1..=jvm.thread.u32_at(methods, 0)?.min(MAX_MEMBERS) {
        let method = jvm.thread.pointer_at(methods, u64::from(index).wrapping_mul(8))?;
        let name_index = jvm.u16(jvm.pointer(method, Row::MethodConstMethod)?, Row::ConstMethodNameIndex)?;
        if has_name(jvm, class, name_index, name)? {
            return jvm.pointer(method, Row::MethodCode);
        }
    }
    None
}

/// Zero if the class has no such field.
fn field_offset(jvm: &Jvm<'_>, class: u64, name: &[u8]) -> Option<u64> {
    match jvm.get(Row::ClassFieldStream) {
        Some(stream) => offset_in_stream(jvm, class, jvm.thread.pointer_at(class, stream)?, name),
        None => offset_in_table(jvm, class, jvm.pointer(class, Row::ClassFields)?, name),
    }
}

/// Until Java 20, each field has six 16-bit numbers. The second is its name, and the last two its offset above a tag.
fn offset_in_table(jvm: &Jvm<'_>, class: u64, array: u64, name: &[u8]) -> Option<u64> {
    for index in 0..jvm.u16(class, Row::ClassFieldCount)? {
        let field = array.checked_add(u64::from(index).wrapping_mul(12).wrapping_add(4))?;
        if has_name(jvm, class, jvm.thread.u16_at(field, 2)?, name)? {
            return Some((jvm.thread.u32_at(field, 8)? >> 2).into());
        }
    }
    Some(0)
}

/// Since then, two counts come first. Each field has its name, type, offset, access and flags, and one more number for
/// each of three flags.
fn offset_in_stream(jvm: &Jvm<'_>, class: u64, array: u64, name: &[u8]) -> Option<u64> {
    const FLAGS_WITH_NUMBER: u32 = 0b1_0101;
    let mut stream = Stream::new(jvm, array.checked_add(4)?);
    let [count, _] = [stream.unsigned()?, stream.unsigned()?];
    for _ in 0..count.min(MAX_MEMBERS) {
        let [name_index, _, offset, _, flags] = core::array::from_fn(|_| stream.unsigned());
        if has_name(jvm, class, name_index? as u16, name)? {
            return offset.map(u64::from);
        }
        for _ in 0..(flags? & FLAGS_WITH_NUMBER).count_ones() {
            stream.unsigned()?;
        }
    }
    Some(0)
}

fn has_name(jvm: &Jvm<'_>, class: u64, index: u16, name: &[u8]) -> Option<bool> {
    is(jvm, symbol_in_pool(jvm, jvm.pointer(class, Row::ClassPool)?, index)?, name)
}

fn is(jvm: &Jvm<'_>, symbol: u64, name: &[u8]) -> Option<bool> {
    let mut text = Text::<32>::default();
    push_symbol(jvm, symbol, &mut text)?;
    Some(text.as_bytes() == name)
}
