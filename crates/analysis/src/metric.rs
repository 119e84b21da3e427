//! A metric is one way to weigh a stack, such as by CPU time or by live bytes. The table here defines them all.
//!
//! Most new metrics are weighted samples of some event. A recording can hold any number of events, and a profile is of one of
//! them, so they all share one sum. Such an event needs no row, unless it has a unit or a title of its own: a row that needs
//! [`Sampled::Event`] then stands for the event of its name. Any other metric needs a row, and perhaps a sum in `totals.rs`.

use tickscope_format::Contents;
use tickscope_format::records::Start;
use tickscope_text as text;

use crate::totals::Totals;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Unit {
    Nanoseconds,
    Bytes,
    Count,
}

/// What a recording must have sampled to have a metric.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sampled {
    /// Any of the next three.
    AnyClock,
    CpuTime,
    WallTime,
    /// An event other than time.
    Event,
    /// Wall time, with what each thread waited in.
    ThreadStates,
    Locks,
    Heap,
}

struct Definition {
    /// The name on the command line and in JSON.
    name: &'static str,
    title: &'static str,
    unit: Unit,
    needs: Sampled,
    amount: fn(&Totals) -> u64,
    /// How many samples the amount rests on.
    samples: fn(&Totals) -> u64,
}

/// Makes the enum, its list and its definitions from one table.
macro_rules! metrics {
    ($($variant:ident $fields:tt)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Metric { $($variant),* }

        impl Metric {
            pub const ALL: [Self; DEFINITIONS.len()] = [$(Self::$variant),*];
        }

        const DEFINITIONS: &[Definition] = &[$(Definition $fields),*];
    };
}

metrics! {
    Cpu {
        name: "cpu", title: "CPU time", unit: Unit::Nanoseconds, needs: Sampled::CpuTime,
        amount: |totals| totals.cpu_ns, samples: |totals| totals.samples,
    }
    Wall {
        name: "wall", title: "Wall time", unit: Unit::Nanoseconds, needs: Sampled::WallTime,
        amount: |totals| totals.wall_ns, samples: |totals| totals.samples,
    }
    OffCpu {
        name: "off-cpu", title: "Time off the CPU", unit: Unit::Nanoseconds, needs: Sampled::WallTime,
        amount: |totals| totals.wall_ns.saturating_sub(totals.cpu_ns), samples: |totals| totals.samples,
    }
    RunQueue {
        name: "run-queue", title: "Time waiting for a processor", unit: Unit::Nanoseconds, needs: Sampled::ThreadStates,
        amount: |totals| totals.queued.ns, samples: |totals| totals.queued.samples,
    }
    LockWait {
        name: "lock-wait", title: "Time waiting for locks", unit: Unit::Nanoseconds, needs: Sampled::Locks,
        amount: |totals| totals.at_locks.ns, samples: |totals| totals.at_locks.samples,
    }
    LockBlame {
        name: "lock-blame", title: "Others' waiting, by the lock's holder", unit: Unit::Nanoseconds, needs: Sampled::Locks,
        amount: |totals| totals.blame.ns, samples: |totals| totals.blame.samples,
    }
    Samples {
        name: "samples", title: "Samples", unit: Unit::Count, needs: Sampled::AnyClock,
        amount: |totals| totals.samples, samples: |totals| totals.samples,
    }
    Events {
        name: "events", title: "Events", unit: Unit::Count, needs: Sampled::Event,
        amount: |totals| totals.cpu_ns, samples: |totals| totals.samples,
    }
    AllocBytes {
        name: "alloc-bytes", title: "Bytes allocated", unit: Unit::Bytes, needs: Sampled::Heap,
        amount: |totals| totals.allocated.bytes, samples: |totals| totals.allocated.blocks,
    }
    AllocObjects {
        name: "alloc-objects", title: "Objects allocated", unit: Unit::Count, needs: Sampled::Heap,
        amount: |totals| totals.allocated.objects, samples: |totals| totals.allocated.blocks,
    }
    LiveBytes {
        name: "live-bytes", title: "Live bytes", unit: Unit::Bytes, needs: Sampled::Heap,
        amount: |totals| totals.live.bytes, samples: |totals| totals.live.blocks,
    }
    LiveObjects {
        name: "live-objects", title: "Live objects", unit: Unit::Count, needs: Sampled::Heap,
        amount: |totals| totals.live.objects, samples: |totals| totals.live.blocks,
    }
    PeakBytes {
        name: "peak-bytes", title: "Live bytes at the peak", unit: Unit::Bytes, needs: Sampled::Heap,
        amount: |totals| totals.at_peak.bytes, samples: |totals| totals.at_peak.blocks,
    }
    PeakObjects {
        name: "peak-objects", title: "Live objects at the peak", unit: Unit::Count, needs: Sampled::Heap,
        amount: |totals| totals.at_peak.objects, samples: |totals| totals.at_peak.blocks,
    }
    TemporaryBytes {
        name: "temporary-bytes", title: "Bytes allocated and soon freed", unit: Unit::Bytes, needs: Sampled::Heap,
        amount: |totals| totals.temporary.bytes, samples: |totals| totals.temporary.blocks,
    }
    TemporaryObjects {
        name: "temporary-objects", title: "Objects allocated and soon freed", unit: Unit::Count, needs: Sampled::Heap,
        amount: |totals| totals.temporary.objects, samples: |totals| totals.temporary.blocks,
    }
    MappedBytes {
        name: "mapped-bytes", title: "Bytes mapped", unit: Unit::Bytes, needs: Sampled::Heap,
        amount: |totals| totals.mapped_bytes, samples: |totals| totals.mappings,
    }
}

impl Metric {
    #[inline]
    fn definition(self) -> &'static Definition {
        &DEFINITIONS[self as usize]
    }

    /// The metric that a recording was made for.
    pub fn default_for(contents: &Contents) -> Self {
        if contents.start.samples_time() {
            Self::clock(contents)
        } else if contents.start.heap_since_ns >= contents.end_ns {
            // A snapshot of the live heap covers no time.
            Self::LiveBytes
        } else {
            Self::AllocBytes
        }
    }

    /// The metric of the clock that drove the samples.
    pub fn clock(contents: &Contents) -> Self {
        if !contents.start.event.is_empty() {
            Self::Events
        } else if contents.start.wall_clock {
            Self::Wall
        } else {
            Self::Cpu
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|metric| metric.name() == name)
    }

    /// Like [`Self::name`], but an event goes by its own.
    pub fn name_in(self, contents: &Contents) -> String {
        if self == Self::Events {
            text::inert(&contents.start.event).into_owned()
        } else {
            self.name().into()
        }
    }

    /// Like [`Self::title`], but an event goes by its name.
    pub fn title_in(self, contents: &Contents) -> String {
        if self == Self::Events { self.name_in(contents) } else { self.title().into() }
    }

    pub fn name(self) -> &'static str {
        self.definition().name
    }

    pub fn title(self) -> &'static str {
        self.definition().title
    }

    pub fn unit(self) -> &'static str {
        match self.definition().unit {
            Unit::Nanoseconds => "nanoseconds",
            Unit::Bytes => "bytes",
            Unit::Count => "count",
        }
    }

    pub fn needs(self) -> Sampled {
        self.definition().needs
    }

    pub fn is_of_heap(self) -> bool {
        self.needs() == Sampled::Heap
    }

    pub fn is_time(self) -> bool {
        self.definition().unit == Unit::Nanoseconds
    }

    pub fn is_in(self, contents: &Contents) -> bool {
        self.is_sampled_by(&contents.start)
    }

    pub fn is_sampled_by(self, start: &Start) -> bool {
        match self.needs() {
            Sampled::AnyClock => start.samples_time(),
            Sampled::CpuTime => start.samples_time() && start.event.is_empty(),
            Sampled::WallTime => start.wall_clock,
            Sampled::ThreadStates => start.thread_states,
            Sampled::Locks => start.locks,
            Sampled::Event => !start.event.is_empty(),
            Sampled::Heap => start.samples_heap(),
        }
    }

    /// The amount of this metric, in its unit.
    #[inline]
    pub fn of(self, totals: &Totals) -> u64 {
        (self.definition().amount)(totals)
    }

    /// How many samples the amount rests on.
    pub fn samples(self, totals: &Totals) -> u64 {
        (self.definition().samples)(totals)
    }

    /// Like [`Self::samples`], but with those that add nothing to the amount, as a freed block does to what is live.
    pub fn samples_of_kind(self, totals: &Totals) -> u64 {
        match self {
            Self::MappedBytes => totals.mappings,
            _ if self.is_of_heap() => totals.blocks,
            _ => totals.samples + totals.blame.samples,
        }
    }

    /// An amount as text, with its unit.
    pub fn show(self, value: u64) -> String {
        match self.definition().unit {
            Unit::Nanoseconds => text::duration(value),
            Unit::Bytes => text::size(value),
            Unit::Count => text::count(value),
        }
    }
}
