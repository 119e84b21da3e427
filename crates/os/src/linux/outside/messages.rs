//! What the collector and the sampler say to each other. Samples go through arenas instead.

use tickscope_wire::{LockKind, Wait, WaitState};

/// A kind and four numbers, and then a text.
pub type Parts = ([u64; 5], String);

pub trait Message: Sized {
    fn to_parts(&self) -> Parts;

    fn from_parts(parts: Parts) -> Option<Self>;
}

/// Which processes a request to follow one is for. The processes that they start later are always followed too.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    /// The process and its descendants.
    Running,
    /// The same, of a process that has just begun a program which the agent does not sample.
    Unhosted,
    /// The process is about to start a program of this name that cannot load the agent, in its own place or as a child.
    NextProgram(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    /// Its [`Report::Answer`] has the same id.
    Follow {
        id: u64,
        pid: u32,
        scope: Scope,
    },
    /// Asks for the sleepers of a process whose agent samples the threads that run. Its hello had the last two.
    Join {
        pid: u32,
        began_ns: u64,
        context_offset: u64,
    },
    /// While this is on, the sampler lets go of the threads that it stops, so that a dump can stop them.
    StandBack(bool),
    Stop,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Following,
    /// The process ended first.
    Missed,
    /// With the cause, and the step that would allow it.
    Refused(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FoundProcess {
    pub pid: u32,
    /// The id that it has in its own namespace.
    pub own_pid: u32,
    pub time_ns: u64,
    /// The CPU time that it had used before it was followed.
    pub earlier_cpu_ns: u64,
    pub name: String,
}

/// In a dump, what a thread that is not running waits in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Waiting {
    pub tid: u32,
    /// The kernel's letter.
    pub state: u8,
    /// Empty if it is in no system call.
    pub call: String,
    pub wait: Wait,
    /// The thread that has the lock.
    pub holder: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Report {
    /// The first, once the sampler can follow a process without delay.
    Ready,
    Answer(u64, Answer),
    /// It comes with the process's arena, which the sampler closes when the process ends or runs another program.
    Process(FoundProcess),
    /// Like `Process`, for one that was joined.
    Sleepers {
        pid: u32,
        began_ns: u64,
    },
    /// What the samples lack, and why.
    Warning(String),
    Waiting(Waiting),
    /// In a dump, a thread that is in a cycle of waits which lasts.
    Deadlocked(u32),
    /// The last.
    Stopped,
}

impl Message for Request {
    fn to_parts(&self) -> Parts {
        let (numbers, text) = match self {
            Self::Follow { id, pid, scope } => {
                let (scope, name) = match scope {
                    Scope::Running => (0, ""),
                    Scope::Unhosted => (1, ""),
                    Scope::NextProgram(name) => (2, &**name),
                };
                ([0, *id, (*pid).into(), scope, 0], name)
            }
            Self::StandBack(is_on) => ([1, (*is_on).into(), 0, 0, 0], ""),
            Self::Stop => ([2, 0, 0, 0, 0], ""),
            Self::Join { pid, began_ns, context_offset } => {
                ([3, (*pid).into(), *began_ns, *context_offset, 0], "")
            }
        };
        (numbers, text.into())
    }

    fn from_parts((numbers, name): Parts) -> Option<Self> {
        match numbers {
            [0, id, pid, scope, _] => {
                let scopes = [Scope::Running, Scope::Unhosted, Scope::NextProgram(name)];
                Some(Self::Follow { id, pid: pid as u32, scope: scopes.into_iter().nth(scope as usize)? })
            }
            [1, is_on, ..] => Some(Self::StandBack(is_on != 0)),
            [2, ..] => Some(Self::Stop),
            [3, pid, began_ns, context_offset, _] => {
                Some(Self::Join { pid: pid as u32, began_ns, context_offset })
            }
            _ => None,
        }
    }
}

impl Message for Report {
    fn to_parts(&self) -> Parts {
        let (numbers, text) = match self {
            Self::Ready => ([0, 0, 0, 0, 0], ""),
            Self::Answer(id, Answer::Following) => ([1, *id, 0, 0, 0], ""),
            Self::Answer(id, Answer::Missed) => ([2, *id, 0, 0, 0], ""),
            Self::Answer(id, Answer::Refused(why)) => ([3, *id, 0, 0, 0], &**why),
            Self::Process(FoundProcess { pid, own_pid, time_ns, earlier_cpu_ns, name }) => {
                ([4, (*pid).into(), (*own_pid).into(), *time_ns, *earlier_cpu_ns], &**name)
            }
            Self::Warning(text) => ([5, 0, 0, 0, 0], &**text),
            Self::Waiting(Waiting { tid, state, call, wait, holder }) => {
                let kinds = u32::from_le_bytes([*state, wait.state as u8, wait.kind as u8, 0]);
                ([6, (*tid).into(), kinds.into(), wait.address, holder.unwrap_or(0).into()], &**call)
            }
            Self::Sleepers { pid, began_ns } => ([8, (*pid).into(), *began_ns, 0, 0], ""),
            Self::Deadlocked(tid) => ([9, (*tid).into(), 0, 0, 0], ""),
            Self::Stopped => ([7, 0, 0, 0, 0], ""),
        };
        (numbers, text.into())
    }

    fn from_parts((numbers, text): Parts) -> Option<Self> {
        Some(match numbers {
            [0, ..] => Self::Ready,
            [1, id, ..] => Self::Answer(id, Answer::Following),
            [2, id, ..] => Self::Answer(id, Answer::Missed),
            [3, id, ..] => Self::Answer(id, Answer::Refused(text)),
            [4, pid, own_pid, time_ns, earlier_cpu_ns] => {
                let (pid, own_pid) = (pid as u32, own_pid as u32);
                Self::Process(FoundProcess { pid, own_pid, time_ns, earlier_cpu_ns, name: text })
            }
            [5, ..] => Self::Warning(text),
            [6, tid, kinds, address, holder] => {
                let [state, wait, kind, ..] = kinds.to_le_bytes();
                let wait = Wait {
                    state: WaitState::from_number(wait)?,
                    kind: LockKind::from_number(kind)?,
                    address,
                };
                let holder = (holder != 0).then_some(holder as u32);
                Self::Waiting(Waiting { tid: tid as u32, state, call: text, wait, holder })
            }
            [8, pid, began_ns, ..] => Self::Sleepers { pid: pid as u32, began_ns },
            [9, tid, ..] => Self::Deadlocked(tid as u32),
            [7, ..] => Self::Stopped,
            _ => return None,
        })
    }
}
