//! The class of an object, from its map: its constructor's name, or a word in brackets for what V8 makes for itself.

use tickscope_reader::{Architecture, Binary, Fields, Layout, Text, Thread, Words};
use tickscope_unwind::ProcessMemory;

use super::detect::constant;
use super::heap::{Heap, Object};
use super::layout::V8Layout;
use super::names;
use super::versions::KNOWN;

const FIRST_NON_STRING: u64 = 128;
// Fields of a map.
const SECOND_BIT_FIELD: u64 = 15;
const PROTOTYPE: u64 = 24;
/// A map that was derived from another has that here, and otherwise the constructor.
const CONSTRUCTOR: u64 = 32;
const DESCRIPTORS: u64 = 40;
const IS_OF_BASE_CLASS: u8 = 1;
/// An object's properties that are not in the object.
const PROPERTIES: u64 = 8;
/// The map of the objects that a function makes.
const INITIAL_MAP: u64 = 56;

const MAX_ROOTS_OFFSET: u64 = 2048;
/// A map is derived anew for each property.
const MAX_DERIVATIONS: usize = 256;
/// A prototype's `constructor` is looked for among this many words of each place that can hold it.
const SEARCHED_WORDS: u64 = 96;

/// The instance types that naming needs.
pub struct V8Classes {
    layout: V8Layout,
    map: u64,
    /// Of an array's elements, tagged and floating-point.
    arrays: [u64; 2],
    number: u64,
    properties: u64,
    contexts: [u64; 2],
}

/// Names are read from memory alone.
struct NoThread<'a>(&'a dyn ProcessMemory);

impl ProcessMemory for NoThread<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        self.0.read(address, buffer)
    }
}

impl Thread for NoThread<'_> {
    fn architecture(&self) -> Architecture {
        Architecture::HOST
    }

    fn register(&self, _: u16) -> Option<u64> {
        None
    }

    fn thread_pointer(&self) -> u64 {
        0
    }

    fn specific(&self, _: u32) -> Option<u64> {
        None
    }
}

impl V8Classes {
    pub fn of(binary: &dyn Binary, layout: &Words) -> Option<Self> {
        let get = |name| constant(binary, name).map(u64::from);
        Some(Self {
            layout: V8Layout::from_words(layout),
            map: get(c"v8dbg_type_Map__MAP_TYPE")?,
            arrays: [
                get(c"v8dbg_type_FixedArray__FIXED_ARRAY_TYPE")?,
                get(c"v8dbg_type_FixedDoubleArray__FIXED_DOUBLE_ARRAY_TYPE")?,
            ],
            number: get(c"v8dbg_type_HeapNumber__HEAP_NUMBER_TYPE")?,
            properties: get(c"v8dbg_type_PropertyArray__PROPERTY_ARRAY_TYPE")?,
            contexts: [get(c"v8dbg_FirstContextType")?, get(c"v8dbg_LastContextType")?],
        })
    }

    /// The tagged maps of the *fillers* that V8 puts in gaps: of any size, of one word and of two. They are the first of an
    /// isolate's roots, in `src/roots/roots.h`.
    pub fn filler_maps(memory: &dyn ProcessMemory, isolate: u64) -> Option<[u64; 3]> {
        const INSTANCE_WORDS: u64 = 8;
        let shape = |tagged: u64| {
            let [words, _, _, _, low, high] = memory.bytes_at(tagged.wrapping_sub(1), INSTANCE_WORDS)?;
            (tagged & 7 == 1).then_some((words, u16::from_le_bytes([low, high])))
        };
        (0..MAX_ROOTS_OFFSET).step_by(8).find_map(|offset| {
            let bytes: [u8; 24] = memory.bytes_at(isolate, offset)?;
            let maps = <[[u8; 8]; 3]>::try_from(bytes.as_chunks().0).ok()?.map(u64::from_le_bytes);
            let [any, one, two] = maps;
            let (1, kind) = shape(one)? else { return None };
            (shape(any)?.0 == 0 && shape(two)? == (2, kind)).then_some(maps)
        })
    }

    /// Which of the two kinds of elements an instance type is.
    pub fn array_kind(&self, instance_type: u16) -> Option<usize> {
        self.arrays.iter().position(|&array| array == instance_type.into())
    }

    /// `map` is tagged.
    pub fn push_name<const N: usize>(&self, memory: &dyn ProcessMemory, map: u64, name: &mut Text<N>) {
        let known = KNOWN.get(self.layout.version as usize).unwrap_or(&KNOWN[0]);
        let heap = Heap { thread: &NoThread(memory), layout: self.layout, known };
        let [first_context, last_context] = self.contexts;
        let mut constructor = Text::default();
        name.push(match heap.type_in_map(map) {
            None => b"[unknown]",
            Some(..FIRST_NON_STRING) => b"string",
            Some(other) if other == self.number => b"number",
            Some(other) if self.arrays.contains(&other) => b"[elements]",
            Some(other) if other == self.properties => b"[properties]",
            Some(other) if (first_context..=last_context).contains(&other) => b"[closure's variables]",
            Some(_) => match self.constructor(&heap, map.wrapping_sub(1)) {
                Some(shared) => match names::push_name(&heap, shared, &mut constructor) {
                    Some(()) if !constructor.is_empty() => constructor.as_bytes(),
                    _ => b"Object",
                },
                None => b"[V8's own]",
            },
        });
    }

    /// The `SharedFunctionInfo` of the constructor.
    fn constructor(&self, heap: &Heap<'_>, mut map: u64) -> Option<u64> {
        for _ in 0..MAX_DERIVATIONS {
            let next = heap.field(map, CONSTRUCTOR)?;
            if next.instance_type == self.map {
                map = next.address;
                continue;
            }
            let is_base = heap.thread.u8_at(map, SECOND_BIT_FIELD)? & IS_OF_BASE_CLASS != 0;
            let base = shared_of(heap, next)?;
            return if is_base { Some(base) } else { derived_constructor(heap, map).or(Some(base)) };
        }
        None
    }
}

fn shared_of(heap: &Heap<'_>, function: Object) -> Option<u64> {
    heap.typed_field(function.address, heap.layout.function_shared, heap.layout.shared_type)
}

/// The map of a derived class has the constructor of the base. Its own is the function in its prototype that has this map.
fn derived_constructor(heap: &Heap<'_>, map: u64) -> Option<u64> {
    let prototype = heap.field(map, PROTOTYPE)?.address;
    let descriptors = heap.field(heap.field(prototype, 0)?.address, DESCRIPTORS);
    let places =
        [heap.field(prototype, PROPERTIES), descriptors].into_iter().flatten().map(|array| array.address);
    for place in places.chain([prototype]) {
        for offset in (2..SEARCHED_WORDS).map(|index| index.wrapping_mul(8)) {
            let Some(tagged) = heap.thread.u64_at(place, offset).filter(|tagged| tagged & 1 == 1) else {
                continue;
            };
            if heap.thread.u64_at(tagged & !3, INITIAL_MAP) == Some(map | 1)
                && let Some(shared) = shared_of(heap, heap.object(tagged)?)
            {
                return Some(shared);
            }
        }
    }
    None
}
