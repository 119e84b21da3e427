//! The native walk of another process's thread.

use tickscope_guests::Fields;
use tickscope_unwind::{Follower, FollowerStep, FramePlace, Guest, RuleCache, Unwinder, Walk};
use tickscope_wire::event::{Frame, Tags, WalkEnd};

use crate::context::Context;
use crate::memory::SampledThread;
use crate::modules::ModuleMap;

/// musl's start-up code has no unwind tables, and its frames take at most this much.
const MUSL_START_BYTES: u64 = 128;
/// What follows the call in musl's `__clone`: `mov edi, eax; xor eax, eax; mov al, 60; syscall`, which ends the thread.
const MUSL_THREAD_EXIT: u64 = u64::from_le_bytes([0x89, 0xc7, 0x31, 0xc0, 0xb0, 0x3c, 0x0f, 0x05]);

/// A walk that passes the root by a stray frame pointer gives up within this many frames.
const MAX_PAST_ROOT: usize = 3;

/// Notes the last frames of a walk, passes all on to the readers, and adds those of a shadow stack.
struct Tracker<'a, 'f> {
    readers: Option<&'a mut (dyn Follower + 'f)>,
    last: [Option<FramePlace>; MAX_PAST_ROOT],
    context: Option<&'a Context>,
    shadow_taken: usize,
}

impl Tracker<'_, '_> {
    fn next_of_shadow(&self) -> (u64, Frame) {
        let next = self.context.and_then(|context| context.shadow.get(self.shadow_taken));
        next.copied().unwrap_or((u64::MAX, Frame::default()))
    }
}

impl Guest for Tracker<'_, '_> {
    fn rewind(&mut self) {
        self.shadow_taken = 0;
    }

    fn next_position(&self) -> u64 {
        self.next_of_shadow().0
    }

    fn take(&mut self) -> Frame {
        let (_, frame) = self.next_of_shadow();
        self.shadow_taken += 1;
        frame
    }

    fn is_walkable(&self) -> bool {
        self.context.is_none_or(|context| context.tags.state & Tags::UNSAFE_TO_WALK == 0)
    }

    fn follower(&mut self) -> Option<&mut dyn Follower> {
        Some(self)
    }
}

impl Follower for Tracker<'_, '_> {
    fn restart(&mut self) {
        self.last = Default::default();
        if let Some(readers) = &mut self.readers {
            readers.restart();
        }
    }

    fn follow(&mut self, frame: FramePlace) -> Option<FollowerStep> {
        self.last.rotate_left(1);
        self.last[MAX_PAST_ROOT - 1] = Some(frame);
        self.readers.as_mut()?.follow(frame)
    }
}

/// Returns the walk, and the last frame that it came to.
pub fn walk_native(
    thread: &SampledThread<'_>,
    modules: &ModuleMap,
    cache: &RuleCache,
    readers: Option<&mut (dyn Follower + '_)>,
    frames: &mut [u64],
) -> (Walk, Option<FramePlace>) {
    let mut tracker = Tracker {
        readers: readers.map(|readers| readers as _),
        last: Default::default(),
        context: thread.moment.context,
        shadow_taken: 0,
    };
    let (memory, modules, guest) = (&mut { thread }, &mut { modules }, &mut tracker);
    let mut walk =
        Unwinder { memory, modules, guest, cache, trail: None }.walk(&thread.moment.registers, 0, frames);
    let has_no_table = |frame: &FramePlace| {
        modules.holding(frame.pc).is_some_and(|loaded| loaded.function_at(frame.pc).is_none())
    };
    // The top of the stack is not known once the process has ended.
    let is_loaders_root = |frame: &FramePlace| {
        modules.holding(frame.pc).is_some_and(|loaded| loaded.is_loaders_start(frame.pc))
    };
    let is_root = |frame: &&FramePlace| {
        (is_loaders_root(frame) || is_musl_root(thread, **frame)) && has_no_table(frame)
    };
    if walk.end.is_failure()
        && let Some(root) = tracker.last.iter().flatten().rfind(is_root)
    {
        (walk.end, walk.depth) = (WalkEnd::Root, walk.depth.min(root.depth + 1));
    }
    (walk, tracker.last[MAX_PAST_ROOT - 1])
}

fn is_musl_root(thread: &SampledThread<'_>, FramePlace { pc, sp, .. }: FramePlace) -> bool {
    let ends_thread = |address: u64| thread.rest.read_u64(address) == Some(MUSL_THREAD_EXIT);
    let mut words = (0..MUSL_START_BYTES).step_by(8).filter_map(|offset| thread.u64_at(sp, offset));
    // Only words near the frame's own code can be musl's return addresses.
    let is_near = |address: u64| address.abs_diff(pc) < 1 << 24;
    thread.first_sp.wrapping_sub(sp) <= MUSL_START_BYTES
        || ends_thread(pc + 1)
        || words.any(|word| is_near(word) && ends_thread(word))
}
