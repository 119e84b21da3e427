//! Whoever is told what the numbers in a sample's frames stand for.

use tickscope_reader::Function;
use tickscope_wire::event::{Site, SiteCall};

use crate::interpreter::Interpreter;
use crate::readers::Language;

/// A method that defines a number returns `None` if there is no room. The number takes the place of any earlier one.
pub trait Definitions {
    /// The number is this function, or this machine code. `key` is the same in every series of samples.
    fn define(&mut self, number: u32, key: u64, language: Language, function: &Function) -> Option<()>;

    /// The number is a place in machine code, or one in a function that has a column.
    fn define_site(&mut self, site: Site<&[SiteCall]>) -> Option<()>;

    /// Whether [`Self::add_code`] would take this many bytes now.
    fn has_room_for_code(&mut self, _bytes: usize) -> bool {
        false
    }

    /// The next bytes of the machine code with this number.
    fn add_code(&mut self, _number: u32, _bytes: &[u8]) {}

    /// The sample has native frames of this interpreter's, which is at `index` in the list, and may have been refused.
    fn meet(&mut self, _index: usize, _interpreter: &Interpreter) {}
}
