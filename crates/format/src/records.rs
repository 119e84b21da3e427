//! The records of a recording.
//!
//! Tags and the order of fields never change. A field may be added at a record's end: where it is
//! absent it reads as zero. Things are numbered by the order of their records, and come before their uses.

use tickscope_wire::runtimes::notice;

use super::field::{Field, put_with_length, take_bytes};

/// The tier of code that an interpreter runs.
pub const INTERPRETED: &str = "interpreted";
/// The tier of a runtime's own generated code.
pub const BUILTIN: &str = "builtin";

pub trait Record: Sized {
    const TAG: u64;

    fn put_fields(&self, out: &mut Vec<u8>);

    fn parse(body: &[u8]) -> Option<Self>;

    /// With its tag and length.
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        Self::TAG.put(out);
        put_with_length(out, |out| self.put_fields(out));
    }
}

#[cfg(test)]
type IsSet = fn(&[u8]) -> bool;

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
                let mut needed = out.len();
                $(
                    self.$field.put(out);
                    if self.$field != <$type>::default() {
                        needed = out.len();
                    }
                )*
                out.truncate(needed);
            }

            #[inline]
            fn parse(mut body: &[u8]) -> Option<Self> {
                Some(Self { $($field: if body.is_empty() { Default::default() } else { Field::take(&mut body)? },)* })
            }
        }

        impl Field for $name {
            fn put(&self, out: &mut Vec<u8>) {
                put_with_length(out, |out| self.put_fields(out));
            }

            fn take(input: &mut &[u8]) -> Option<Self> {
                Self::parse(take_bytes(input)?)
            }
        }
    )*

        /// For each kind its name, its tag and its fields, with whether each is set in a record of that kind.
        #[cfg(test)]
        pub(super) const KINDS: &[(&str, u64, &[(&str, IsSet)])] = &[$((stringify!($name), $tag, &[$(
            (stringify!($field), |body| $name::parse(body).is_some_and(|record| record.$field != <$type>::default())),
        )*]),)*];
    };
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
        /// `perf`, `cpu-timer`, `interrupter`, `import`, or `none` if time was not sampled.
        engine: String,
        /// Why perf was not used although it was wanted.
        perf_refusal: String,
        command: Vec<String>,
        /// `record`, `library` or `import`.
        origin: String,
        architecture: String,
        tickscope_version: String,
        /// Whether threads were also sampled while they were off the processor.
        wall_clock: bool,
        /// The mean number of bytes between samples of allocations, or zero if there are none.
        heap_interval: u64,
        /// How many sampled blocks of a process could be live at once.
        heap_blocks: u32,
        /// Allocations before this time are here only because they were still live.
        heap_since_ns: u64,
        /// The perf event that an import's samples count in place of CPU time, if it is no clock.
        event: String,
        /// A fingerprint of the machine's boot and the user, or zero.
        maker: u64,
        /// `linux` or `windows`.
        system: String,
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
        /// How often each program ran unsampled, by the name of its obstacle and its own name.
        unsampled_programs: Vec<((String, String), u64)>,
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
        /// The number of its `Tags`, or 0.
        tags: u32,
        wall_step: i64,
        /// It stands for this many more samples, of a thread that slept through them.
        repeats: u32,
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

    /// Something that a runtime has named. Its id is its process's own.
    Definition = 15 {
        process: u32,
        id: u64,
        /// An isolate's or a state's name; a function's name and file; or keys and values by turns.
        texts: Vec<String>,
        /// A function's first line.
        line: u32,
    }

    /// The ids of definitions, or 0. These records count from 1.
    Tags = 16 {
        process: u32,
        isolate: u64,
        state: u64,
        labels: u64,
        class: u64,
    }

    /// A thread enters or leaves an isolate.
    Switch = 17 {
        thread: u32,
        /// The time less that of the switch before.
        time_step: i64,
        isolate: u64,
        entered: bool,
    }

    /// Generated code that was sampled, from the time when it came to these addresses.
    Code = 18 {
        process: u32,
        time_ns: u64,
        start: u64,
        length: u64,
        info: CodeInfo,
        /// The names of the generated code that it calls, by address.
        targets: Vec<(u64, String)>,
    }
    CodeEnd = 19 {
        code: u32,
        time_ns: u64,
        /// It was retired or overwritten, and not just moved.
        collected: bool,
    }

    /// A sampled block. These records count from 1.
    Allocation = 20 {
        thread: u32,
        stack: u32,
        /// The time less that of the allocation or free before.
        time_step: i64,
        size: u64,
        /// It stands for this many bytes more than its size, and this many objects more than one.
        more_bytes: u64,
        more_objects: u64,
        tags: u32,
        /// How the walk ended.
        end: u8,
        /// It is here only because it was still live, whatever its time.
        is_carried: bool,
    }
    Free = 21 {
        time_step: i64,
        /// How many allocations have been written since the block's own.
        distance: u64,
    }
    /// The process is gone, and with it the blocks that it never freed.
    ProcessEnd = 22 {
        process: u32,
        time_ns: u64,
    }

    /// The machine code of a `Symbol`.
    Body = 23 {
        module: u32,
        start: u64,
        bytes: Vec<u8>,
        /// The texts of the functions that it calls, by their addresses or those of their pointers.
        targets: Vec<(u64, u32)>,
    }

    /// An allocation has turned out to hold a pool's objects. They are counted, and it is not.
    PoolChunk = 24 {
        block: u64,
    }

    // These are only ever parts of other records.

    Line = 0 {
        /// Empty for the outermost function, which its symbol names.
        name: u32,
        file: u32,
        line: u32,
    }

    CodeInfo = 0 {
        /// It is no code, but a heap in which addresses that no code claims count as collected.
        is_heap: bool,
        name: String,
        tier: String,
        file: String,
        line: u32,
        /// From each offset on, the line in the innermost function there. In rising order.
        lines: Vec<(u32, u32)>,
        /// Outer ones first.
        inlined: Vec<Inlined>,
        bytes: Vec<u8>,
        /// For code that was told of with no time, about when that was. It counts for earlier samples too.
        told_ns: u64,
    }

    Inlined = 0 {
        /// Offsets into the code.
        start: u32,
        end: u32,
        name: String,
        file: String,
        /// In the function that it is inlined into.
        call_line: u32,
    }

    // These are a runtime's notices to the collector, with `Definition`. No file holds them, but a program of
    // one release sends them to the collector of another.

    Forget = 100 {
        id: u64,
        time_ns: u64,
    }

    Register = 101 {
        id: u64,
        time_ns: u64,
        start: u64,
        length: u64,
        info: CodeInfo,
    }

    Move = 102 {
        id: u64,
        time_ns: u64,
        from: u64,
        to: u64,
    }

    Retire = 103 {
        id: u64,
        time_ns: u64,
        start: u64,
    }
    /// The process's perf map and jitdump only repeat its notices.
    OwnLogs = 104 {
        time_ns: u64,
    }

    // These come from the agent, which is always of the collector's own build.
    HotSpotLayout = 110 {
        /// Offsets by type and field, and sizes by type alone.
        numbers: Vec<((String, String), u64)>,
    }
    JavaCode = 111 {
        time_ns: u64,
        start: u64,
        bytes: Vec<u8>,
        /// Only a stub has this.
        name: String,
        /// The compiled one is first.
        methods: Vec<JavaMethod>,
        /// The calls that the code up to each offset is for, innermost first: each a method's id and its bytecode.
        places: Vec<(u64, Vec<(u64, u32)>)>,
    }
    JavaUnload = 112 {
        time_ns: u64,
        start: u64,
    }
}

/// Its id, its class's signature, its name, its file, and the line from each bytecode on.
pub type JavaMethod = ((u64, String), ((String, String), Vec<(u32, u32)>));

const _: () = assert!(
    HotSpotLayout::TAG == notice::HOTSPOT_LAYOUT
        && JavaCode::TAG == notice::JAVA_CODE
        && JavaUnload::TAG == notice::JAVA_UNLOAD
);

impl Start {
    pub fn samples_time(&self) -> bool {
        self.engine != "none"
    }

    /// What whoever made the recording calls a setting.
    pub fn option(&self, name: &str) -> String {
        if self.origin == "library" {
            format!("`Options::{}`", name.replace('-', "_"))
        } else {
            format!("--{name}")
        }
    }

    pub fn samples_heap(&self) -> bool {
        self.heap_interval != 0
    }

    /// The difference between its two clocks, which only the pieces of one run share.
    pub fn run(&self) -> u64 {
        self.unix_time_ns.wrapping_sub(self.time_ns)
    }

    /// A time of this recording's, in nanoseconds since 1970.
    pub fn to_unix(&self, time_ns: u64) -> u64 {
        self.unix_time_ns.saturating_add(time_ns).saturating_sub(self.time_ns)
    }

    /// The same, beginning at `time_ns` if that is later.
    pub fn moved_to(&self, time_ns: u64) -> Self {
        let later = time_ns.saturating_sub(self.time_ns);
        Self {
            time_ns: self.time_ns + later,
            unix_time_ns: self.unix_time_ns.saturating_add(later),
            heap_since_ns: self.heap_since_ns.max(time_ns),
            ..self.clone()
        }
    }
}

impl CodeInfo {
    /// The name, file and line of the function at an offset, and then of each one inlined there.
    pub fn calls_at(&self, offset: u64) -> Vec<(&str, &str, u32)> {
        let mut calls = vec![(&*self.name, &*self.file, 0)];
        for inlined in
            self.inlined.iter().filter(|inlined| (inlined.start.into()..inlined.end.into()).contains(&offset))
        {
            calls.last_mut().into_iter().for_each(|caller| caller.2 = inlined.call_line);
            calls.push((&inlined.name, &inlined.file, 0));
        }
        let begun = &self.lines[..self.lines.partition_point(|&(from, _)| u64::from(from) <= offset)];
        let line = begun.last().map_or(if calls.len() == 1 { self.line } else { 0 }, |&(_, line)| line);
        calls.last_mut().into_iter().for_each(|innermost| innermost.2 = line);
        calls
    }
}
