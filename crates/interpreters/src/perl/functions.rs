//! What the words of a raw frame mean, and the names, files and lines that they stand for.

use core::fmt::Write;

use tickscope_reader::{Fields, Function, RawFrame, Text, digest};

use super::lines::{self, Position};
use super::values::{Code, Heap};

/// Code that is in no sub.
#[derive(Clone, Copy)]
pub enum Unit {
    Main = 1,
    File = 2,
    Eval = 3,
}

/// The kind of a sub's or a format's frame, whose `code` is its CV. A running unit's kind is its [`Unit`], and its `code`
/// is its root.
const SUB: u8 = 0;
/// This is added to the kind of a unit that is being compiled. Its `position` is the line, and its `detail` the address
/// of the file's name, or zero if that is not known.
const COMPILING: u8 = 4;

/// `is_private` says that another interpreter may have had other code at the same addresses, with the same numbers.
pub fn of_sub(
    heap: &Heap<'_>,
    address: u64,
    code: &Code,
    salt: u64,
    is_private: bool,
    at: Position,
) -> RawFrame {
    let mut check = digest(&[salt, code.root, code.glob_or_name, code.sequence.into()]);
    // A closure that has been given a name can differ from the one before it in nothing else.
    if is_private || (code.has(Code::CLONED) && !code.has(Code::ANON)) {
        check = digest(&[check, name_digest(heap, code).unwrap_or(0), origin(heap, code.root).unwrap_or(0)]);
    }
    let (position, detail) = at.to_words();
    RawFrame { kind: SUB, code: address, check, position, detail }
}

/// It is `None` if the unit has no statement, or if its ops are being freed.
pub fn of_running(heap: &Heap<'_>, unit: Unit, root: u64, at: Position) -> Option<RawFrame> {
    // A root's count of users falls to zero before any op is freed.
    if heap.op(root)?.target == 0 {
        return None;
    }
    let (position, detail) = at.to_words();
    Some(RawFrame { kind: unit as u8, code: root, check: origin(heap, root)?, position, detail })
}

/// `statement` is one with the file and the line that the compiler has reached, if there is any.
pub fn of_compiling(heap: &Heap<'_>, unit: Unit, statement: Option<u64>) -> Option<RawFrame> {
    let mut frame = RawFrame { kind: unit as u8 | COMPILING, ..RawFrame::default() };
    if let Some(statement) = statement {
        frame.detail = heap.statement_file(statement)?;
        frame.check = file_digest(heap, frame.detail)?;
        frame.position = heap.statement_line(statement)?.into();
    }
    Some(frame)
}

/// A digest of where and when the code under a root was compiled.
fn origin(heap: &Heap<'_>, root: u64) -> Option<u64> {
    let first = heap.first_statement(root)?;
    let file = file_digest(heap, heap.statement_file(first)?)?;
    Some(digest(&[file, heap.statement_line(first)?.into(), heap.statement_sequence(first)?.into()]))
}

fn file_digest(heap: &Heap<'_>, address: u64) -> Option<u64> {
    let mut file = Text::default();
    heap.read_file(address, &mut file)?;
    let (words, rest) = file.as_bytes().as_chunks();
    let words = words.iter().map(|&word| u64::from_le_bytes(word));
    Some(words.chain(rest.iter().map(|&byte| byte.into())).fold(0, |state, word| digest(&[state, word])))
}

/// A sub's name and stash.
fn name_and_stash(heap: &Heap<'_>, code: &Code) -> Option<(u64, u64)> {
    if code.has(Code::NAMED) { Some((code.glob_or_name, code.stash)) } else { heap.glob(code.glob_or_name) }
}

/// Whether the compiler runs this sub, as it does a `BEGIN` or `UNITCHECK` block.
pub fn is_special_block(heap: &Heap<'_>, code: &Code) -> bool {
    // The `BEGIN` block that C makes to load a module lacks the flag.
    let name = || {
        let (address, _) = heap.name_bytes(name_and_stash(heap, code)?.0)?;
        heap.memory.bytes_at(address, 0)
    };
    code.has(Code::UNIQUE) || name() == Some(*b"BEGIN\0")
}

fn name_digest(heap: &Heap<'_>, code: &Code) -> Option<u64> {
    // A name begins with its hash and its length.
    let hash = |name| heap.memory.read_u64(name);
    let (name, stash) = name_and_stash(heap, code)?;
    Some(digest(&[hash(name)?, heap.stash_name(stash).and_then(hash).unwrap_or(0)]))
}

pub fn describe(heap: &Heap<'_>, frame: &RawFrame, function: &mut Function) -> Option<()> {
    if frame.kind == SUB {
        return describe_sub(heap, &heap.code(frame.code)?, function);
    }
    if frame.kind & COMPILING == 0 {
        heap.read_file(heap.statement_file(heap.first_statement(frame.code)?)?, &mut function.file)?;
    } else if frame.detail != 0 {
        heap.read_file(frame.detail, &mut function.file)?;
    }
    function.first_line = 1;
    let unit = frame.kind & !COMPILING;
    if unit == Unit::Main as u8 {
        function.name.push(b"(main)");
    } else if unit == Unit::Eval as u8 {
        function.name.push(b"(eval)");
    } else if function.file.is_empty() {
        function.name.push(b"(require)");
    } else {
        for part in [b"(require ", base_name(&function.file), b")"] {
            function.name.push(part);
        }
    }
    Some(())
}

fn base_name(file: &Text<1024>) -> &[u8] {
    file.as_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default()
}

fn describe_sub(heap: &Heap<'_>, code: &Code, function: &mut Function) -> Option<()> {
    const ANONYMOUS: &[u8] = b"__ANON__";
    let Function { name, file, first_line, .. } = function;
    if let Some(first) = heap.first_statement(code.root) {
        heap.read_file(heap.statement_file(first)?, file)?;
        *first_line = heap.statement_line(first)?;
    } else if code.file != 0 {
        heap.read_file(code.file, file)?;
    }

    // The code that sets the fields of a class has no glob.
    let (own_name, stash) =
        if code.glob_or_name == 0 { (0, code.stash) } else { name_and_stash(heap, code)? };
    if !code.has(Code::LEXICAL) {
        match heap.stash_name(stash) {
            Some(package) => heap.push_name(package, name)?,
            None => name.push(ANONYMOUS),
        }
        name.push(b"::");
    }
    let start = name.as_bytes().len();
    if own_name == 0 {
        name.push(ANONYMOUS);
    } else {
        heap.push_name(own_name, name)?;
    }

    // A package can have many of these. Perl's debugger and Devel::NYTProf tell them apart in the same way.
    match name.as_bytes().get(start..)? {
        ANONYMOUS => {
            name.push(b"[");
            name.push(base_name(file));
            if *first_line != 0 {
                write!(name, ":{first_line}").ok()?;
            }
            name.push(b"]");
        }
        b"BEGIN" => write!(name, "@{first_line}").ok()?,
        _ => {}
    }
    Some(())
}

pub fn line(heap: &Heap<'_>, frame: &RawFrame) -> Option<u32> {
    if frame.kind & COMPILING != 0 {
        return Some(frame.position as u32);
    }
    let root = if frame.kind == SUB { heap.code(frame.code)?.root } else { frame.code };
    let statement = lines::statement(heap, root, Position::from_words(frame.position, frame.detail))?;
    // A `#line` directive can change the file within a function, and a line of another file would mislead.
    if let Some(first) = heap.first_statement(root) {
        let (file, own_file) = (heap.statement_file(statement)?, heap.statement_file(first)?);
        if file != own_file && file_digest(heap, file)? != file_digest(heap, own_file)? {
            return Some(0);
        }
    }
    heap.statement_line(statement)
}
