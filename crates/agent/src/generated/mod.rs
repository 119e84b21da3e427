//! Unwinding and naming the code that a compiler in the program announces to the C++ unwinder, by `__register_frame`, and
//! to debuggers, by gdb's JIT interface.
//!
//! `libraries` looks at each library before it runs, and has `interception` see its calls to the unwinder. `registered`
//! keeps the functions of those tables in the `index`.
//!
//! No call tells of gdb's images, so the signal handler looks for them when it meets generated code. That code is on the
//! stack, so its image is there too. `gdb_lists` finds the image, and `announced` copies it to the collector, which reads the
//! names and lines. Later samples check that the image is still the same.
//!
//! The program can free tables and images at any moment, so only the kernel reads them for us.

mod announced;
mod gdb_image;
mod gdb_lists;
mod index;
mod interception;
mod libraries;
mod registered;
mod state;

use tickscope_probe::OwnMemory;
use tickscope_probe::generated::{Hook, set_hook};
use tickscope_unwind::{Buffered, FunctionEntry, Host, Processor, Rule};
use tickscope_wire::Arena;

use self::announced::Piece;
pub use self::libraries::examine_new_libraries;
use self::state::State;
pub use self::state::addresses;

static HOOK: Hook = Hook { rule, entry };

/// Call it before the first sample.
pub fn prepare() {
    examine_new_libraries();
    set_hook(&HOOK);
}

/// Call it in the child of a `fork`, before that has a sink.
pub fn prepare_child() {
    announced::forget_all();
}

fn rule(
    address: u64,
    is_interrupted: bool,
    arena: &Arena<'_>,
    began_ns: u64,
    sample_ns: &mut Option<u64>,
) -> Option<Rule> {
    while let Some(descriptor) = arena.gdb_descriptors().take() {
        gdb_lists::add_descriptor(descriptor);
    }
    let piece = if gdb_lists::any() { announced::piece_at(address, began_ns, sample_ns) } else { None };
    let state = state::get()?;
    // A rule holds until any table is registered or deregistered, or the code's image changes.
    let version = registered::changed_ns() ^ piece.map_or(0, |piece| piece.check_word);
    let cell = state.rule_cell(address)?;
    if let Some([cached_address, cached_version, bits]) = cell.load()
        && (cached_address, cached_version) == (address, version)
    {
        return Rule::from_bits(bits as u32);
    }
    let rule = read_rule(state, address, is_interrupted, piece);
    cell.store([address, version, rule.map_or(0, Rule::to_bits).into()]);
    rule
}

#[cold]
fn read_rule(state: &State, address: u64, is_interrupted: bool, piece: Option<Piece>) -> Option<Rule> {
    if let Some(entry) = find_entry(state, address, piece) {
        return entry.rule::<Host>(&&OwnMemory, address);
    }
    let (pc, mut code) = (address.wrapping_add((!is_interrupted).into()), Buffered::new(&OwnMemory));
    Some(Host::look_ahead(pc, is_interrupted, &piece?.code(), &mut |pc| code.read_code(pc)))
}

fn entry(address: u64) -> Option<FunctionEntry> {
    let state = state::get()?;
    find_entry(state, address, announced::last_known(state, address))
}

fn find_entry(state: &State, address: u64, piece: Option<Piece>) -> Option<FunctionEntry> {
    registered::entry_for(state, address).or_else(|| gdb_image::entry_for(piece?.image, address))
}
