//! The part of a method's name that its class gives: `Foo#` or `Foo.`.

use tickscope_reader::{Fields, Notes, Text};

use super::objects::{Bytes, Object};
use super::offsets::ClassFields;
use super::symbols::Symbols;
use super::vm::Vm;

/// How many instance variables are searched for a hidden one.
const MAX_VARIABLES: u64 = 128;
/// The value of a field that is not set.
const ABSENT: u64 = 0;

#[derive(Clone, Copy)]
enum Field {
    Name,
    Attached,
}

/// Pushes nothing for an anonymous class, or for the singleton class of a plain object. `None` means that the class
/// cannot be read at present.
pub fn push_owner(vm: &Vm<'_>, notes: &mut Notes, owner: u64, name: &mut Text<256>) -> Option<()> {
    let mut class = Object::read(vm, owner)?;
    let is_singleton = class.is_class() && class.flags() & vm.offsets.singleton_flag != 0;
    if is_singleton {
        let attached = field(vm, notes, class, Field::Attached)?;
        if attached == ABSENT {
            return Some(());
        }
        class = Object::read(vm, attached)?;
    }
    if !class.is_class_or_module() {
        return Some(());
    }
    let path = field(vm, notes, class, Field::Name)?;
    if path == ABSENT || path == vm.offsets.nil {
        return Some(());
    }
    let path = Bytes::of_string(vm, path)?;
    // A class inside an anonymous module has a provisional name, with an address in it.
    if !path.starts_with(vm, b"#<")? {
        path.push_to(vm, name)?;
        name.push(if is_singleton { b"." } else { b"#" });
    }
    Some(())
}

fn field(vm: &Vm<'_>, notes: &mut Notes, class: Object, field: Field) -> Option<u64> {
    let variable: &[u8] = match field {
        Field::Name => b"__classpath__",
        Field::Attached => b"__attached__",
    };
    let search = match (vm.offsets.class_fields, field) {
        (ClassFields::Direct { name: offset, .. }, Field::Name)
        | (ClassFields::Direct { attached: offset, .. }, Field::Attached) => {
            return vm.thread.u64_at(class.address, offset);
        }
        (ClassFields::Table, _) => variable_in_table,
        (ClassFields::Shape, _) => variable_by_shape,
    };
    let Some(symbols) = Symbols::find(vm, notes) else { return Some(ABSENT) };
    search(vm, class, &|id| symbols.name(vm, id).and_then(|name| name.equals(vm, variable)) == Some(true))
}

/// Searches the entries of `RClass.ptr->iv_tbl`.
fn variable_in_table(vm: &Vm<'_>, class: Object, is_wanted: &dyn Fn(u64) -> bool) -> Option<u64> {
    const ENTRY_BYTES: u64 = 24;
    let [_, _, _, extension, _] = class.words;
    let table = vm.word(extension, 1)?;
    if table == 0 {
        return Some(ABSENT);
    }
    let [.., start, end, entries] = vm.words::<7>(table)?;
    for index in start..end.min(start.saturating_add(MAX_VARIABLES)) {
        let [_hash, id, value] = vm.words(entries.checked_add(index.checked_mul(ENTRY_BYTES)?)?)?;
        if is_wanted(id) {
            return Some(value);
        }
    }
    Some(ABSENT)
}

/// Each shape adds one variable to those of its parent.
fn variable_by_shape(vm: &Vm<'_>, class: Object, is_wanted: &dyn Fn(u64) -> bool) -> Option<u64> {
    const SHAPE_BYTES: u64 = 32;
    let [flags, .., values] = class.words;
    let Some(shapes) = shape_list(vm) else { return Some(ABSENT) };
    let mut number = flags >> 32;
    for _ in 0..MAX_VARIABLES {
        let [_edges, id, counts, links] = vm.words(shapes.checked_add(number.checked_mul(SHAPE_BYTES)?)?)?;
        let Some(index) = (counts as u32).checked_sub(1) else { break };
        if is_wanted(id) {
            return vm.word(values, index.into());
        }
        number = links >> 32;
    }
    Some(ABSENT)
}

/// `rb_vm_t.shape_list`. Its offset depends on the size of a mutex, so it is known by the field after it, `root_shape`,
/// which points to its first element. The root has no name, no variables and no parent.
fn shape_list(vm: &Vm<'_>) -> Option<u64> {
    const LOWEST_OFFSET: u64 = 376;
    let state = vm.thread.pointer_at(vm.layout.current_vm, 0)?;
    for offset in (LOWEST_OFFSET..LOWEST_OFFSET + 128).step_by(8) {
        let [list, root] = vm.words(state.checked_add(offset)?)?;
        if list == root
            && let Some([_edges, 0, counts, links]) = vm.words(root)
            && counts as u32 == 0
            && links >> 32 == u64::from(u32::MAX)
        {
            return Some(list);
        }
    }
    None
}
