//! The parts of a sample that recordings store as they are.

/// One frame of a stack: an address inside the instruction that was running or calling, or an interpreter's
/// function and line.
///
/// For a caller this is the return address less one, so that it has the call's function and line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Frame(pub u64);

/// The probe numbers the functions, code and sites of unmodified runtimes for each lane, below this.
pub const MAX_LANE_FUNCTIONS: u32 = 49_152;
/// Where those numbers begin among the ids of functions: far above all others.
const FIRST_LANE_FUNCTION: u32 = 0x7f00_0000;

impl Frame {
    /// No loaded executable or library held the address when the sample was taken.
    const OUTSIDE_MODULES: u64 = 1 << 63;

    /// With [`Self::OUTSIDE_MODULES`], the frame is an interpreter's.
    const INTERPRETED: u64 = 1 << 62;
    const VALUE: u64 = Self::INTERPRETED - 1;

    #[inline]
    pub fn new(address: u64, in_module: bool) -> Self {
        Self(address & Self::VALUE | if in_module { 0 } else { Self::OUTSIDE_MODULES })
    }

    #[inline]
    pub fn interpreted(function: u32, line: u32) -> Self {
        Self(
            (u64::from(line) << 32 | u64::from(function)) & Self::VALUE
                | Self::INTERPRETED
                | Self::OUTSIDE_MODULES,
        )
    }

    /// An interpreter's frame whose function has a number in one lane only. The collector gives it an id for the whole
    /// process, so it is in no recording.
    #[inline]
    pub fn of_lane_function(number: u32, line: u32) -> Self {
        Self::interpreted(FIRST_LANE_FUNCTION | number, line)
    }

    /// The number and the line of a frame from [`Self::of_lane_function`].
    #[inline]
    pub fn as_lane_function(self) -> Option<(u32, u32)> {
        let (function, line) = self.as_interpreted()?;
        let number = function.wrapping_sub(FIRST_LANE_FUNCTION);
        if number < MAX_LANE_FUNCTIONS { Some((number, line)) } else { None }
    }

    /// The function and the line of an interpreter's frame.
    #[inline]
    pub fn as_interpreted(self) -> Option<(u32, u32)> {
        (self.0 & Self::INTERPRETED != 0).then_some((self.0 as u32, (self.address() >> 32) as u32))
    }

    #[inline]
    pub fn address(self) -> u64 {
        self.0 & Self::VALUE
    }

    #[inline]
    pub fn in_module(self) -> bool {
        self.0 & Self::OUTSIDE_MODULES == 0
    }
}

/// Why a walk ended. Recordings store these numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum WalkEnd {
    /// The walk reached the thread's first frame.
    #[default]
    Root = 0,
    /// The walk reached the depth limit.
    Depth = 1,
    /// Code had no unwind table, and its frame pointer led nowhere.
    NoUnwindInfo = 2,
    /// A rule named memory that could not be read.
    Unreadable = 3,
    /// A rule could not be evaluated, or gave an impossible frame.
    BadRule = 4,
    /// The walk came to generated code in a state that the runtime had declared unsafe to walk.
    Withheld = 5,
}

impl WalkEnd {
    pub const ALL: [Self; 6] =
        [Self::Root, Self::Depth, Self::NoUnwindInfo, Self::Unreadable, Self::BadRule, Self::Withheld];

    /// Whether the walk gave up, as opposed to ending where it was meant to.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::NoUnwindInfo | Self::Unreadable | Self::BadRule)
    }

    pub fn from_number(number: u8) -> Option<Self> {
        Self::ALL.get(usize::from(number)).copied()
    }
}

/// Which timer gave a sample. Recordings store these numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Source {
    /// The perf event, which fires only in user mode.
    #[default]
    Perf = 0,
    /// The CPU timer, for time in user mode.
    UserTick = 1,
    /// The CPU timer, for time in the kernel. The stack is the one that the kernel returned to.
    KernelTick = 2,
    /// The interrupter, which found the thread running or ready to run.
    Awake = 3,
    /// The interrupter, which found the thread waiting in a system call.
    Asleep = 4,
}

impl Source {
    pub fn from_number(number: u8) -> Option<Self> {
        [Self::Perf, Self::UserTick, Self::KernelTick, Self::Awake, Self::Asleep]
            .get(usize::from(number))
            .copied()
    }
}

/// What a runtime has said about a thread: the ids of its definitions, or zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tags {
    pub isolate: u64,
    pub labels: u64,
    pub state: u32,
    /// The class of an allocated object.
    pub class: u32,
}

impl Tags {
    /// Set in a state in which guest frames must not be read.
    pub const UNSAFE_TO_WALK: u32 = 1 << 31;
    /// The states that every process has, from id 1 on.
    pub const BUILT_IN_STATES: [&str; 4] = ["running", "compiling", "collecting garbage", "idle"];

    pub fn state_id(&self) -> u64 {
        (self.state & !Self::UNSAFE_TO_WALK).into()
    }
}
