//! The name and file of a function.
//!
//! A chunk's name is `@` and a path, or `=` and any text, or else the very source from which it was loaded.

use core::fmt::Write;

use tickscope_reader::{Function, RawFrame, Text};

use super::call_site::CallSite;
use super::calls::{Call, State};
use super::heap::Heap;
use super::keys::{C_FUNCTION, position_of};
use super::proto::Proto;
use super::string_chunk::{push_defined_name, push_string_chunk};

pub fn describe(heap: Heap<'_>, frame: &RawFrame, function: &mut Function) -> Option<()> {
    let proto = Proto::read(heap, frame.code)?;
    if frame.kind == C_FUNCTION {
        let site = CallSite { heap, proto: &proto, index: position_of(frame).index };
        if site.push_name(&mut function.name, true).is_none() {
            function.name.truncate(0);
            function.name.push(b"C function");
        }
        return Some(());
    }

    function.first_line = proto.first_line;
    let mut is_defined = false;
    if proto.source == 0 {
        function.file.push(b"?");
    } else {
        let source = heap.string(proto.source)?;
        if let mark @ (b'@' | b'=') = heap.first_byte(source)? {
            function.file.push_from(
                heap.thread,
                source.start.checked_add(1)?,
                source.length.checked_sub(1)?,
            )?;
            function.has_partial_name = mark == b'@' && proto.first_line != 0;
        } else {
            push_string_chunk(heap.thread, source, &mut function.file)?;
            is_defined =
                push_defined_name(heap.thread, source, proto.first_line, &mut function.name).is_some();
        }
    }

    if proto.first_line == 0 {
        function.name.push(b"main chunk");
    } else if !is_defined && push_callers_name(heap, frame.detail, &mut function.name).is_none() {
        function.name.truncate(0);
    }
    if function.name.is_empty() {
        let file = function.file.as_bytes();
        let base_name = file.rsplit(|&byte| byte == b'/').next().filter(|_| function.has_partial_name);
        function.name.push(b"function at ");
        function.name.push(base_name.unwrap_or(file));
        write!(function.name, ":{}", proto.first_line).ok()?;
    }
    Some(())
}

fn push_callers_name(heap: Heap<'_>, caller: u64, name: &mut Text<256>) -> Option<()> {
    if caller == 0 {
        return None;
    }
    let caller = Call::read(heap, &State::default(), caller)?;
    CallSite { heap, proto: caller.proto.as_ref()?, index: caller.saved_index()? }.push_name(name, false)
}
