//! A sampling profiler that lives inside your program.
//!
//! ```
//! # fn work() { std::hint::black_box((0..1_000_000).sum::<u64>()); }
//! # let folder = std::env::temp_dir().join(format!("tickscope-doc-{}", std::process::id()));
//! # std::fs::create_dir(&folder)?;
//! # std::env::set_current_dir(&folder)?;
//! let session = tickscope::Session::start()?;
//! work();
//! let profile = session.stop()?;
//! profile.save("app.tks")?; // for `tickscope report app.tks`
//! profile.export(tickscope::Format::Flamegraph, std::fs::File::create("app.svg")?)?;
//! # std::fs::remove_dir_all(folder)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A language runtime can also tell the profiler what it is doing. Everything below works with or without a session,
//! and also under `tickscope record`.
//!
//! | To | Use |
//! |---|---|
//! | Tell instances or tenants apart | [`Isolate`] |
//! | Tag what a thread is doing | [`State`], [`Labels`], [`label`] |
//! | Put spans, instants and counters on the timeline | [`Marker`], [`Counter`] |
//! | Name generated code | [`Code`], [`CodeHeap`], [`FrameLayout`] |
//! | Tell perf, gdb or your own listener of it | [`CodeLog`], [`CodeObserver`] |
//! | Show interpreted frames | [`Function`], [`ShadowStack`], [`Walker`] |
//! | Run on other stacks or a simulated processor | [`set_stack`], [`Simulator`] |
//! | Sample allocations | [`Allocator`], [`Heap`], [`Class`], [`Countdown`] |
//! | Take a sample now | [`Sampler`], [`Symbolizer`] |
//! | Serve or push profiles, with the features `serve` and `push` | `Session::listen`, `Session::routes`, `Session::push` |
//! | Label tasks, and profile benchmarks, with the features `future`, `tracing` and `criterion` | `Labels::attach`, `LabelLayer`, `CriterionProfiler` |
//!
//! The [`guide`] goes through these in order. A signal handler may call only the functions whose documentation says so.
//!
//! The crate profiles on Linux with glibc or musl (x86-64 and aarch64) and on Windows (x86-64). On any other target it
//! compiles, tags and registrations do nothing, and starting a session or an observer fails with
//! [`ErrorKind::Unsupported`].

#![warn(missing_docs)]

mod allocator;
mod delivery;
mod diagnostics;
mod engine;
mod environment;
mod error;
mod files;
mod format;
mod ids;
mod integrations;
#[cfg(any(feature = "serve", feature = "push"))]
mod live;
#[cfg(any(feature = "serve", feature = "push"))]
mod live_state;
mod locked;
mod observers;
mod options;
mod profile;
mod registry;
mod runtime;
mod sample;
mod sampler;
mod session;
mod symbol;
mod symbolizer;
mod time;

#[doc = include_str!("../guide.md")]
pub mod guide {}

pub use self::allocator::Allocator;
pub use self::error::{Error, ErrorKind, Result};
pub use self::format::{Format, Metric};
pub use self::ids::{IsolateId, ThreadId};
#[cfg(feature = "criterion")]
pub use self::integrations::criterion::CriterionProfiler;
#[cfg(feature = "future")]
pub use self::integrations::future::Labelled;
#[cfg(feature = "tracing")]
pub use self::integrations::tracing::LabelLayer;
#[cfg(feature = "push")]
pub use self::live::push::{Push, PushCounts, Pusher};
#[cfg(feature = "serve")]
pub use self::live::serve::{Listen, Response, Routes, Server};
pub use self::observers::{CodeEvent, CodeLine, CodeLog, CodeObserver, Observer, set_code_log_output};
pub use self::options::{Clock, Engine, Options};
pub use self::profile::{IsolateEvent, Profile};
#[doc(hidden)]
pub use self::runtime::anchors::note as note_anchor;
pub use self::runtime::class::Class;
pub use self::runtime::code::{Code, CodeBuilder, CodeHeap};
pub use self::runtime::frames::FrameLayout;
pub use self::runtime::heap::{Countdown, Heap};
pub use self::runtime::interpreter::{Function, InterpreterFrame, Walker, stack_position, with_walker};
pub use self::runtime::isolate::{Isolate, IsolateGuard};
pub use self::runtime::labels::{Labels, LabelsGuard, label};
pub use self::runtime::marks::{Counter, Marker, SpanGuard, SpanStart};
pub use self::runtime::shadow::{FrameGuard, ShadowStack};
pub use self::runtime::simulator::{Simulator, set_stack};
pub use self::runtime::state::{State, StateGuard};
pub use self::sample::{Allocation, Sample};
pub use self::sampler::{Frame, Sampler, Stack};
pub use self::session::{Session, register_thread};
pub use self::symbol::{CodeKind, Symbol};
pub use self::symbolizer::Symbolizer;
pub use self::time::Timestamp;
