//! What a thread is called, and whether it is compiling or collecting.

use tickscope_reader::{Fields, State, Text};

use super::classes::Field;
use super::java_thread::{current, is_on_stack};
use super::jvm::Jvm;
use super::objects::Objects;
use super::tables::Row;

/// How the names of the collectors' threads begin.
const COLLECTORS: [&[u8]; 11] = [
    b"GC ",
    b"G1 ",
    b"Gang worker#",
    b"ParGC ",
    b"CMS ",
    b"Concurrent Mark",
    b"Shenandoah ",
    b"ZWorker",
    b"ZDriver",
    b"XWorker",
    b"XDriver",
];
/// It runs each pause, of which only some are the collector's.
const VM_THREAD: &[u8] = b"VM Thread";

/// The state of a thread that has no Java frames. `sp` is the stack pointer of its leaf.
pub fn state(jvm: &mut Jvm<'_>, sp: u64) -> Option<State> {
    let thread = current(jvm, sp)?;
    if let Some(name) = own_name(jvm, thread) {
        let is_collecting =
            name.as_bytes() != VM_THREAD || jvm.u8(jvm.pointer(0, Row::JavaHeap)?, Row::IsCollecting)? != 0;
        return is_collecting.then_some(State::CollectingGarbage);
    }
    // Nothing that the JVM publishes tells a compiler's thread from others. But only its field points at its live stack.
    let compilation = jvm.pointer(thread, Row::CompilerEnvironment)?;
    (compilation > sp && is_on_stack(jvm, thread, compilation)?).then_some(State::Compiling)
}

/// The name of one of the threads above. They have no Java object, and other threads have another field in this place.
fn own_name(jvm: &Jvm<'_>, thread: u64) -> Option<Text<64>> {
    let mut name = Text::default();
    name.push_c_string(jvm.thread, jvm.u64(thread, Row::NamedThreadName)?)?;
    let is_known =
        name.as_bytes() == VM_THREAD || COLLECTORS.iter().any(|start| name.as_bytes().starts_with(start));
    is_known.then_some(name)
}

/// The kernel gets only 15 bytes of a name, and none that another thread gives later.
pub fn name(jvm: &mut Jvm<'_>, sp: u64, name: &mut Text<128>) -> Option<()> {
    let thread = current(jvm, sp)?;
    if let Some(own) = own_name(jvm, thread) {
        name.push(own.as_bytes());
        return Some(());
    }
    let objects = Objects::new(jvm, thread)?;
    let object = objects.thread_object(jvm)?;
    let string = objects.get(jvm, object, Field::ThreadName)?;
    push_string(jvm, &objects, string, name)?;
    if objects.has_paused(jvm)? { None } else { Some(()) }
}

/// Java 8 keeps a string as an array of UTF-16. Later ones keep bytes, which are Latin-1 if the coder is zero.
fn push_string(jvm: &mut Jvm<'_>, objects: &Objects, string: u64, text: &mut Text<128>) -> Option<()> {
    let array = objects.get(jvm, string, Field::StringValue)?;
    let (start, length) = objects.elements(jvm, array)?;
    let (is_wide, bytes) = match Field::StringCoder.of(jvm, string) {
        Some(coder) => (jvm.thread.u8_at(coder, 0)? != 0, length.into()),
        None => (true, u64::from(length).wrapping_mul(2)),
    };
    let mut stored = Text::<256>::default();
    stored.push_from(jvm.thread, start, bytes)?;
    let mut push = |character: char| text.push(character.encode_utf8(&mut [0; 4]).as_bytes());
    if is_wide {
        let units = stored.as_bytes().as_chunks().0.iter().map(|&unit| u16::from_le_bytes(unit));
        for character in char::decode_utf16(units) {
            push(character.unwrap_or(char::REPLACEMENT_CHARACTER));
        }
    } else {
        for &byte in stored.as_bytes() {
            push(byte.into());
        }
    }
    Some(())
}
