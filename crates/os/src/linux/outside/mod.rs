//! What sampling another process from outside needs: perf's rings, ptrace, its memory, and its threads' files in `/proc`.

mod access;
mod channel;
mod events;
mod memory;
mod messages;
mod records;
mod registers;
mod ring;
mod sampling;
mod system_calls;
mod task;
mod tracee;
mod waiting;

pub use access::{Access, allow_parent_to_trace, why_refused};
pub use channel::Channel;
pub use events::PerfEvent;
pub use memory::{SharedArena, TaskMemory, arena_layout};
pub use messages::{Answer, FoundProcess, Message, Report, Request, Scope, Waiting};
pub use records::{CodeMapping, PerfRecord, RecordKind, StackCopy};
pub use sampling::{SamplingEvents, Trigger, shortest_period_ns};
pub use system_calls::{describe_call, state_in_call};
pub use task::{Signals, Sleep, Task};
pub use tracee::{StopTimer, SystemCall, TraceEvent, Tracee};
pub use waiting::{Waiter, Wakening, become_sampler};
