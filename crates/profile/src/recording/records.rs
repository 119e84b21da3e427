//! The records of a recording.
//!
//! Tags and the order of fields never change. A field may be added at a record's end: where it is
//! absent it reads as zero. Things are numbered by the order of their records, and come before their uses.

use super::field::Field;

pub trait Record: Sized {
    const TAG: u64;

    fn put_fields(&self, out: &mut Vec<u8>);

    fn parse(body: &[u8]) -> Option<Self>;
}

macro_rules! records {
    ($($(#[$doc:meta])* $name:ident = $tag:literal { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $type,)*
        }

        impl Record for $name {
            const TAG: u64 = $tag;

            #[inline]
            fn put_fields(&self, out: &mut Vec<u8>) {
                $(self.$field.put(out);)*
            }

            #[inline]
            fn parse(mut body: &[u8]) -> Option<Self> {
                Some(Self { $($field: if body.is_empty() { Default::default() } else { Field::take(&mut body)? },)* })
            }
        }
    )*};
}

records! {
    /// The first record.
    Start = 1 {
        /// On the monotonic clock, like every other time.
        time_ns: u64,
        /// The same moment, since 1970.
        unix_time_ns: u64,
        /// The rate that was asked for.
        rate_hz: u64,
        period_ns: u64,
        kernel_tick_ns: u64,
        depth: u64,
        /// `perf` or `cpu-timer`.
        engine: String,
        /// Why perf was not used although it was wanted.
        perf_refusal: String,
        command: Vec<String>,
        /// `record` or `library`.
        origin: String,
        architecture: String,
        tickscope_version: String,
    }

    /// The last record. Without it, the writer was killed.
    End = 2 {
        time_ns: u64,
    }

    /// Running totals. Each replaces the one before.
    Counters = 3 {
        by_name: Vec<(String, u64)>,
        /// How many samples took about each number of nanoseconds in the handler, in rising order.
        handler_costs: Vec<(u64, u64)>,
    }

    /// One program in one process: an `exec` starts a new one with the same id.
    Process = 4 {
        pid: u32,
        time_ns: u64,
        name: String,
    }

    Thread = 5 {
        process: u32,
        tid: u32,
        name: String,
    }

    ThreadName = 6 {
        thread: u32,
        name: String,
    }

    /// An executable or library. Its addresses are those that the file itself uses.
    Module = 7 {
        path: String,
        build_id: Vec<u8>,
        /// The extent of its code.
        start: u64,
        end: u64,
        /// Where `start` is in the file.
        file_offset: u64,
    }

    /// From this time a process has the module's code at its addresses plus `bias`, in place of any other.
    Load = 8 {
        process: u32,
        time_ns: u64,
        module: u32,
        bias: u64,
    }

    Unload = 9 {
        process: u32,
        time_ns: u64,
        start: u64,
    }

    /// New nodes of a process's tree of stacks, each the child of the one before. Nodes count from 1.
    Stack = 10 {
        process: u32,
        /// The parent of the first, or 0.
        parent: u32,
        /// Each frame less its parent's.
        frame_steps: Vec<i64>,
    }

    Sample = 11 {
        thread: u32,
        /// The leaf's node, or 0 for an empty stack.
        stack: u32,
        /// The time less that of the sample before, and likewise the weight.
        time_step: i64,
        weight_step: i64,
        /// The source in the low three bits, and above them how the walk ended.
        flags: u8,
    }

    /// Texts count from 1, and 0 is the empty one.
    Text = 12 {
        text: String,
    }

    /// A function that was sampled. A module's symbols never overlap.
    Symbol = 13 {
        module: u32,
        start: u64,
        length: u64,
        name: u32,
        /// The name before demangling, if that differs.
        linkage_name: u32,
    }

    /// The source of an address that was sampled.
    Lines = 14 {
        module: u32,
        address: u64,
        /// The function that holds the address, then each one inlined there, outermost first.
        lines: Vec<Line>,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Line {
    /// Empty for the outermost function, which its symbol names.
    pub name: u32,
    pub file: u32,
    pub line: u32,
}

impl Field for Line {
    fn put(&self, out: &mut Vec<u8>) {
        [self.name, self.file, self.line].iter().for_each(|field| field.put(out));
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        Some(Self { name: u32::take(input)?, file: u32::take(input)?, line: u32::take(input)? })
    }
}
