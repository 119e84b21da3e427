//! Declares the records that a file can hold.
//!
//! Tags and the order of fields never change. Processes, threads, modules and the like are numbered by the order of their
//! records, and come before their uses. A field called `process`, `thread`, `module` or `code` holds such a number.

use super::record::records;

/// The tier of code that an interpreter runs.
pub const INTERPRETED: &str = "interpreted";
/// The tier of a runtime's own generated code.
pub const BUILTIN: &str = "builtin";

records! {
    /// The first record.
    Start = 1 {
        /// On the monotonic clock, like every other time.
        time_ns: u64,
        /// The same moment, since 1970.
        unix_time_ns: u64,
        /// The sampling rate that was asked for.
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
        /// The event that samples count in place of CPU time, if it is no clock.
        event: String,
        /// A fingerprint of the machine's boot and the user, or zero.
        maker: u64,
        /// `linux` or `windows`.
        system: String,
        /// The name and the period of each event that `EventSample` records count. CPU time has the empty name.
        other_events: Vec<(String, u64)>,
        /// Whether tags say what threads waited in, and time in the run queue is told apart.
        thread_states: bool,
        /// Whether tags have the addresses of locks, and their holders have samples of blame.
        locks: bool,
        /// Whether stacks go through awaiting tasks. With wall time, suspended tasks are under the thread id 0.
        tasks: bool,
        /// If it is not zero, each process began at this interval, and worked up to `heap_interval`.
        first_heap_interval: u64,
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

    /// The module whose code began at `start` in memory is unloaded.
    Unload = 9 {
        process: u32,
        time_ns: u64,
        start: u64,
    }

    /// New nodes of a process's tree of stacks, each the child of the one before. Nodes count from 1.
    Stack = 10 {
        process: u32,
        /// The parent of the first node, or 0.
        parent: u32,
        /// Each frame less its parent's.
        frame_steps: Vec<i64>,
    }

    /// A `SampleAt` as it is stored.
    Sample = 11 {
        thread: u32,
        /// The leaf's node, or 0 for an empty stack.
        stack: u32,
        /// Each step is the difference from the value in the sample before.
        time_step: i64,
        /// The step of the CPU time.
        weight_step: i64,
        /// The source in the low three bits, and above them how the walk ended.
        flags: u8,
        /// The number of a `Tags` record, or 0.
        tags: u32,
        wall_step: i64,
        /// The sample stands for this many more, of a thread that slept through them.
        repeats: u32,
        /// The time that others waited for a lock which this stack held. Such a sample has no time or count of its own.
        blame_ns: u64,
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
        /// The number of a `Text`, like `linkage_name`.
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

    /// What a sample or allocation is tagged with: the ids of definitions, or 0. These records count from 1.
    Tags = 16 {
        process: u32,
        isolate: u64,
        state: u64,
        labels: u64,
        class: u64,
        /// The numbers of a `WaitState` and a `LockKind`, and the lock's address.
        wait: u8,
        lock_kind: u8,
        lock_address: u64,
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
        /// Code that was read at a sample has an id, which frames give in place of an address. Its time is its first
        /// sample's, and it has no end. Other code has zero.
        id: u64,
    }

    CodeEnd = 19 {
        code: u32,
        time_ns: u64,
        /// The code was retired or overwritten, and not just moved.
        collected: bool,
    }

    /// A sampled block. These records count from 1.
    Allocation = 20 {
        thread: u32,
        stack: u32,
        /// The time less that of the allocation or free before.
        time_step: i64,
        size: u64,
        /// The sample stands for this many bytes more than its size, and this many objects more than one.
        more_bytes: u64,
        more_objects: u64,
        tags: u32,
        /// How the walk ended.
        end: u8,
        /// The block is here only because it was still live, whatever its time.
        is_carried: bool,
        /// The number of a `BlockKind`.
        kind: u8,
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

    /// An interpreter that was found in a process.
    Interpreter = 25 {
        process: u32,
        /// An address in memory, in the code of the module that holds the interpreter.
        address: u64,
        /// `CPython`, `Ruby`, `PHP`, `Perl`, `Lua`, `LuaJIT`, `V8`, `HotSpot` or `Go`.
        name: String,
        version: String,
        /// Why its frames were not read, as a clause. Empty if they were.
        refusal: String,
    }

    /// The source of a sampled offset in the `Code` that has this id.
    CodeLines = 26 {
        process: u32,
        id: u64,
        offset: u32,
        /// The function that holds the offset, then each one inlined there: the id of its `Definition`, and its line.
        calls: Vec<(u64, u32)>,
    }

    /// The bytes of the `Code` that has this id, which can take several samples to copy.
    CodeBody = 27 {
        process: u32,
        id: u64,
        bytes: Vec<u8>,
    }

    /// What source maps have shown about a file that definitions name. It has a text or a problem.
    SourceFile = 28 {
        path: String,
        /// The map's copy of an original file that was not on disk, or had changed.
        text: Vec<u8>,
        /// Why the map of a generated file was not used: the name of a `MapProblem`.
        problem: String,
        /// The particulars of that, such as the path at which the map was expected.
        detail: String,
    }

    /// A sample of one of the other events. It has a tag of its own, so that no older reader adds it to the rest.
    EventSample = 29 {
        /// Its place in `Start::other_events`, from 1.
        event: u32,
        thread: u32,
        stack: u32,
        /// The time less that of the `EventSample` before.
        time_step: i64,
        /// How much of the event it stands for.
        amount: u64,
        /// As in a `Sample`.
        flags: u8,
        tags: u32,
    }

    /// Whether a runtime's own heap was sampled. It replaces an earlier record of the same process and runtime.
    ManagedHeap = 30 {
        process: u32,
        /// As in `Interpreter::name`. It is empty for the heap of a program that cannot host the agent.
        runtime: String,
        /// Why its objects were not sampled, as a clause. Empty if they were.
        refusal: String,
    }

    /// The bytes that a process had resident. What the parts leave of the total is the remainder.
    Resident = 31 {
        process: u32,
        time_ns: u64,
        /// By the kernel's count.
        total: u64,
        /// In the heaps of runtimes.
        managed: u64,
        /// In the memory that `malloc` has taken, whether its blocks are live or freed.
        malloc: u64,
        /// In other anonymous mappings.
        anonymous: u64,
        stacks: u64,
        /// In mapped files, which include code.
        files: u64,
        /// It is a forked child, and so has blocks of `malloc` that were allocated by its parent.
        has_inherited: bool,
    }

    /// What a process has written over its command line, for `ps` to show. It replaces an earlier one.
    Title = 32 {
        process: u32,
        title: String,
    }

    /// A span, an instant or the value of a counter, which a runtime has put on the timeline.
    Mark = 33 {
        thread: u32,
        /// The time less that of the mark before. A span's is that of its end.
        time_step: i64,
        /// The id of its name's definition.
        name: u32,
        /// The number of a `MarkKind`.
        kind: u8,
        /// A span's nanoseconds, or a counter's value.
        value: i64,
        isolate: u64,
    }

    /// An instruction at which an interpreter took its position on the stack. Of the functions that are inlined into one
    /// machine function, those at this address are the callers of its guest frames, and the others their callees.
    Anchor = 34 {
        process: u32,
        /// In memory.
        address: u64,
    }

    // The rest have no tag of their own, because they are only ever fields of other records.

    /// One function at an address. `name` and `file` are the numbers of texts.
    Line = 0 {
        /// Empty for the outermost function, which its symbol names.
        name: u32,
        file: u32,
        line: u32,
    }

    /// What a runtime says about a piece of generated code.
    CodeInfo = 0 {
        /// The range is no code, but a heap in which addresses that no code claims count as collected.
        is_heap: bool,
        name: String,
        tier: String,
        file: String,
        line: u32,
        /// From each offset on, the line in the innermost function there. In rising order.
        lines: Vec<(u32, u32)>,
        /// The inlined calls, outer ones first.
        inlined: Vec<Inlined>,
        bytes: Vec<u8>,
        /// About when the code was announced, if it came with no time. Such code counts for earlier samples too.
        announced_ns: u64,
    }

    Inlined = 0 {
        /// Offsets into the code.
        start: u32,
        end: u32,
        name: String,
        file: String,
        /// The line of the call, in the function that this one is inlined into.
        call_line: u32,
    }

}

impl Start {
    pub fn samples_time(&self) -> bool {
        self.engine != "none"
    }

    /// A setting's name as the recording's maker knows it: a flag of the command, or a method of the library.
    pub fn option_name(&self, name: &str) -> String {
        if self.origin == "library" {
            format!("`Options::{}`", name.replace('-', "_"))
        } else {
            format!("--{name}")
        }
    }

    /// The CPU time that samples with this much in `cpu_ns` stand for, which is none if they count another event.
    pub fn cpu_time(&self, amount: u64) -> u64 {
        if self.event.is_empty() { amount } else { 0 }
    }

    pub fn has_every_event(&self) -> bool {
        !self.event.is_empty() && self.rate_hz == 0 && self.period_ns == 1
    }

    pub fn samples_heap(&self) -> bool {
        self.heap_interval != 0
    }

    /// Identifies the run, by the difference between the two clocks, which only the pieces of one run share.
    pub fn run_id(&self) -> u64 {
        self.unix_time_ns.wrapping_sub(self.time_ns)
    }

    /// Converts one of this recording's times to nanoseconds since 1970.
    pub fn to_unix(&self, time_ns: u64) -> u64 {
        self.unix_time_ns.saturating_add(time_ns).saturating_sub(self.time_ns)
    }

    /// A copy that begins at `time_ns` if that is later.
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
        let mut calls = Vec::new();
        let (mut name, mut file) = (&*self.name, &*self.file);
        for inlined in &self.inlined {
            if (inlined.start.into()..inlined.end.into()).contains(&offset) {
                calls.push((name, file, inlined.call_line));
                (name, file) = (&inlined.name, &inlined.file);
            }
        }
        let begun = &self.lines[..self.lines.partition_point(|&(from, _)| u64::from(from) <= offset)];
        let line = match begun.last() {
            Some(&(_, line)) => line,
            None if calls.is_empty() => self.line,
            None => 0,
        };
        calls.push((name, file, line));
        calls
    }
}
