//! What a thread or a task was doing with its wall time. Recordings store the numbers of both lists.

/// Declares an enum, with a name and a number for each value.
macro_rules! named {
    ($(#[$doc:meta])* $type:ident { $($(#[$note:meta])* $value:ident = $name:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum $type {
            #[default]
            $($(#[$note])* $value,)*
        }

        impl $type {
            pub const ALL: &[Self] = &[$(Self::$value),*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$value => $name,)*
                }
            }

            pub fn from_number(number: u8) -> Option<Self> {
                Self::ALL.get(usize::from(number)).copied()
            }
        }
    };
}

named! {
    WaitState {
        Running = "running",
        /// Ready to run, with no processor.
        RunQueue = "run-queue",
        Lock = "lock",
        /// For another thread's word: a condition variable, a semaphore, a channel or a join.
        Condition = "condition",
        Socket = "socket",
        Pipe = "pipe",
        /// Reading or writing a file or a device, or waiting for a page.
        File = "file",
        Timer = "timer",
        Child = "child",
        /// For any of several descriptors, as an event loop does.
        Poll = "poll",
        Signal = "signal",
        /// A suspended task of asyncio.
        Await = "await",
        Other = "other",
        /// A wait on a futex, of which only the functions on the stack can tell whether it is for a lock.
        Futex = "futex",
        /// No time of the thread's own: it held a lock for which others waited.
        Holding = "holding",
    }
}

named! {
    LockKind {
        Unknown = "lock",
        /// A futex with the usual value of a contended lock. A condition can have that value too.
        Contended = "lock",
        Mutex = "mutex",
        ReadWrite = "read-write lock",
        Gil = "GIL",
        Gvl = "GVL",
        Monitor = "Java monitor",
        JavaLock = "Java lock",
        GoLock = "Go lock",
        FileLock = "file lock",
        /// It is told from the stack, and is in no recording.
        RubyMutex = "Ruby mutex",
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Wait {
    pub state: WaitState,
    pub kind: LockKind,
    /// The lock's address, or zero if that is unknown or was not asked for.
    pub address: u64,
}

impl Wait {
    pub fn of(state: WaitState) -> Self {
        Self { state, ..Self::default() }
    }

    pub fn for_lock(kind: LockKind, address: u64) -> Self {
        Self { state: WaitState::Lock, kind, address }
    }
}
