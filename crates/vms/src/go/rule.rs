//! How to leave the frame at an address. A rule depends only on the program's file, so it is worked out once.

use tickscope_pclntab::{Function, Module, Property, Tables};
use tickscope_reader::{Target, Thread, digest};

use super::assembly::{CallIntoC, Code, FramePointer, frame_pointer, is_signal_return};
use super::detect::GoLayout;

/// Sets these rules apart from whatever else is in the memo.
const MEMO_KIND: u64 = u64::from_le_bytes(*b"Go rules");
/// Longer than any name that matters here.
const NAME_BYTES: usize = 40;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// It is C, or the padding after a function.
    Foreign,
    /// It is C that Go's own linker has linked, which drops its unwind tables.
    BareC,
    Ordinary,
    Root,
    Unknown,
    SignalHandler,
    /// What a signal handler returns to in a program with no libc.
    SignalReturn,
    /// A signal handler has made it look as if the interrupted instruction had called it.
    Injected,
    /// It has realigned the stack pointer to call C.
    Realigned,
    /// It may be on the system stack, to call the vDSO.
    Clock,
    SystemStack,
    MoreStack,
    MCall,
    Gogo,
    /// `asmcgocall`, with its stack pointer in rdx or in its frame.
    EnteringC,
    InC,
    Callback,
    /// What a goroutine's stack has in place of the function that left it for the system stack.
    Placeholder,
    /// The parent and the child both run this part of `clone`.
    Cloned,
    /// `rawVforkSyscall` keeps its return address in r12, where the child cannot overwrite it.
    Forking,
}

impl Kind {
    const ALL: [Self; 20] = [
        Self::Foreign,
        Self::BareC,
        Self::Ordinary,
        Self::Root,
        Self::Unknown,
        Self::SignalHandler,
        Self::SignalReturn,
        Self::Injected,
        Self::Realigned,
        Self::Clock,
        Self::SystemStack,
        Self::MoreStack,
        Self::MCall,
        Self::Gogo,
        Self::EnteringC,
        Self::InC,
        Self::Callback,
        Self::Placeholder,
        Self::Cloned,
        Self::Forking,
    ];
}

/// What a frame says of the work that it and its callees do.
#[derive(Clone, Copy, Default)]
pub(super) struct Activity(pub u8);

impl Activity {
    pub const COLLECTING: Self = Self(1);
    /// The thread has no goroutine, or has only just chosen its next.
    pub const SCHEDULING: Self = Self(2);
    /// A signal handler may be injecting a call, and have changed the interrupted `sp` but not yet the `pc`.
    pub const INJECTING: Self = Self(4);

    pub fn has(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    fn of(name: &[u8]) -> Self {
        match name.strip_prefix(b"runtime.").unwrap_or_default() {
            b"gcBgMarkWorker"
            | b"gcAssistAlloc"
            | b"gcStart"
            | b"gcMarkDone"
            | b"GC"
            | b"wbBufFlush"
            | b"bgsweep"
            | b"bgscavenge"
            | b"sweepone"
            | b"(*sweepLocked).sweep"
            | b"(*mheap).reclaim" => Self::COLLECTING,
            b"schedule" | b"sysmon" => Self::SCHEDULING,
            b"doSigPreempt" | b"(*sigctxt).preparePanic" | b"(*sigctxt).pushCall" => Self::INJECTING,
            _ => Self::default(),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Rule {
    pub kind: Kind,
    /// How far above the stack pointer the return address is.
    pub frame_bytes: u32,
    /// Whether the caller's frame pointer is just below the return address.
    pub has_saved_fp: bool,
    pub activity: Activity,
}

impl Rule {
    fn without_frame(kind: Kind) -> Self {
        Self { kind, frame_bytes: 0, has_saved_fp: false, activity: Activity::default() }
    }

    /// `None` if the tables cannot be read.
    #[inline]
    pub fn at(target: &mut Target<'_>, pc: u64) -> Option<Self> {
        let key = digest(&[MEMO_KIND, pc]);
        if let Some(word) = target.memo.get(key) {
            return Self::unpack(word);
        }
        let rule = Self::work_out(target.thread, &tables(target)?, pc)?;
        target.memo.put(key, rule.pack());
        Some(rule)
    }

    fn pack(self) -> u64 {
        let [a, b, c, d] = self.frame_bytes.to_le_bytes();
        u64::from_le_bytes([a, b, c, d, self.kind as u8, self.has_saved_fp.into(), self.activity.0, 0])
    }

    fn unpack(word: u64) -> Option<Self> {
        let [.., kind, has_saved_fp, activity, _] = word.to_le_bytes();
        Some(Self {
            kind: *Kind::ALL.get(usize::from(kind))?,
            frame_bytes: word as u32,
            has_saved_fp: has_saved_fp != 0,
            activity: Activity(activity),
        })
    }

    #[cold]
    fn work_out(thread: &dyn Thread, tables: &Tables, pc: u64) -> Option<Self> {
        if !tables.code.contains(&pc) {
            return Some(Self::without_frame(Kind::Foreign));
        }
        let function = Function::at(tables, thread, pc)?;
        // Nothing called the code that a signal handler returns to, so the byte before it is another function's.
        if pc.wrapping_add(1) == function.addresses.end && is_signal_return(thread, function.addresses.end) {
            return Some(Self::without_frame(Kind::SignalReturn));
        }
        let Some(frame_bytes) = function.value_at(Property::FrameBytes, pc) else {
            return Some(Self::without_frame(if function.is_go() { Kind::Foreign } else { Kind::BareC }));
        };
        let mut buffer = [0; NAME_BYTES];
        thread.read(function.name(), &mut buffer);
        let name = buffer.split(|&byte| byte == 0).next()?;
        let frame_pointer = if frame_bytes > 0 { frame_pointer(thread, pc)? } else { FramePointer::Unsaved };
        let code = || Code::read(thread, &function.addresses, pc);

        let kind = match name {
            b"runtime.sigreturn" | b"runtime.sigreturn__sigaction" => Kind::SignalReturn,
            b"runtime.sigtramp" => Kind::SignalHandler,
            b"runtime.asyncPreempt" | b"runtime.sigpanic" | b"runtime.sigpanic0" => Kind::Injected,
            b"runtime.systemstack_switch" => Kind::Placeholder,
            b"_rt0_amd64" | b"_rt0_amd64_linux" => Kind::Root,
            _ if function.is_top_frame() => Kind::Root,
            _ if frame_bytes < 0 => Kind::Forking,
            // This also catches the wrappers between Go's calling conventions, which have the names below.
            _ if !function.writes_stack_pointer() => Kind::Ordinary,
            b"runtime.systemstack" => Kind::SystemStack,
            b"runtime.morestack" => Kind::MoreStack,
            b"runtime.mcall" => Kind::MCall,
            b"gogo" => Kind::Gogo,
            b"runtime.cgocallback" => Kind::Callback,
            b"runtime.asmcgocall" => match code()?.call_into_c() {
                Some(CallIntoC::Unmoved) => Kind::Ordinary,
                Some(CallIntoC::InRdx) => Kind::EnteringC,
                Some(CallIntoC::InFrame) => Kind::InC,
                None => Kind::Unknown,
            },
            b"runtime.clone" => match code()?.progress_of_clone() {
                Some((false, _)) => Kind::Ordinary,
                Some((true, false)) => Kind::Cloned,
                Some((true, true)) => Kind::Root,
                None => Kind::Unknown,
            },
            _ if pc == function.addresses.start => Kind::Ordinary,
            // With no frame there is no telling where the stack pointer has gone.
            _ if function.runs(Property::FrameBytes).all(|(_, bytes)| bytes == 0) => Kind::Unknown,
            _ if frame_pointer != FramePointer::Own => Kind::Ordinary,
            b"runtime.nanotime1" | b"time.now" => Kind::Clock,
            _ => Kind::Realigned,
        };
        Some(Self {
            kind,
            frame_bytes: frame_bytes.try_into().unwrap_or(0),
            has_saved_fp: frame_pointer != FramePointer::Unsaved,
            activity: Activity::of(name),
        })
    }
}

/// The module's tables. The loader has to fill in their addresses, so detection cannot find them.
pub(super) fn tables(target: &mut Target<'_>) -> Option<Tables> {
    let module = Module { address: target.layout::<GoLayout>().module_data, release: None };
    let words = target.tables.first_chunk_mut()?;
    if *words == [0; _] {
        *words = Tables::read(target.thread, module)?.to_words();
    }
    Some(Tables::from_words(*words))
}
