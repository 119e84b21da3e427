//! Samples on demand, whose stacks are known exactly.

use std::hint::black_box;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::channel;
use std::thread;
use std::time::Duration;

use tickscope::*;

use crate::os::CALL;
use crate::{ALLOCATIONS, Caller, alone};

const PATIENCE: Duration = Duration::from_secs(60);

/// This file's functions whose names begin with `in_`, and all guest frames, root first.
fn outline(stack: &Stack<'_>) -> Vec<String> {
    let show = |symbol: Symbol| match symbol.kind {
        CodeKind::Native => {
            // The newer mangling keeps a function's type arguments.
            symbol
                .name
                .split("::<")
                .next()?
                .rsplit("::")
                .next()
                .filter(|name| name.starts_with("in_"))
                .map(str::to_owned)
        }
        _ => Some(format!("{}:{}", symbol.name.split(' ').next().unwrap(), symbol.line)),
    };
    Symbolizer::new().stack(stack).into_iter().rev().filter_map(show).collect()
}

#[inline(never)]
fn in_leaf(skip: usize) -> Vec<String> {
    let mut buffer = [Frame::default(); 2000];
    let stack = Sampler::new().this_thread(skip, &mut buffer);
    black_box(outline(&stack))
}

#[inline(never)]
fn in_helper<T>(work: impl FnOnce() -> T) -> T {
    black_box(work())
}

#[inline(never)]
fn in_interpreter<T>(name: &str, line: u32, work: impl FnOnce() -> T) -> T {
    let _frame = Function::new(name, "demo.src", 1).enter();
    ShadowStack::set_line(line);
    black_box(work())
}

#[test]
fn this_threads_stack_begins_at_the_caller_less_those_skipped() {
    let _alone = alone();
    assert_eq!(in_helper(|| in_leaf(0)), ["in_helper", "in_leaf"]);
    assert_eq!(in_helper(|| in_leaf(1)), ["in_helper"]);
    assert!(in_leaf(usize::MAX).is_empty());

    let mut buffer = [Frame::default(); 256];
    let (stack, line) = (Sampler::new().this_thread(0, &mut buffer), line!());
    let leaf = Symbolizer::new().stack(&stack).remove(0);
    assert!(stack.is_whole() && leaf.line == line && leaf.file.ends_with("on_demand.rs"), "{leaf:?}");
    let depth = stack.frames().len();
    assert!(buffer[depth..].iter().all(|&frame| frame == Frame::default()));
    assert!(Sampler::new().this_thread(0, &mut buffer[..depth]).is_whole());
    assert!(Sampler::new().this_thread(0, &mut buffer[..depth - 1]).is_truncated());
    assert!(Sampler::new().this_thread(0, &mut []).is_truncated());
}

#[test]
fn interpreted_generated_and_native_frames_come_in_true_order() {
    let _alone = alone();
    let caller = Caller::new();
    let described = caller
        .described("compiled")
        .source("demo.src", 20)
        .line(0, 21)
        .line(CALL.start, 41)
        .line(CALL.end, 23);
    let _code = described
        .inlined(CALL, "deeper", "demo.src", 31)
        .inlined(1..CALL.end, "inlined", "demo.src", 22)
        .register()
        .unwrap();
    let stack = in_interpreter("main", 3, || {
        in_helper(|| caller.call(|| in_interpreter("callback", 0, || in_leaf(0))))
    });
    let expected = [
        "in_interpreter",
        "main:3",
        "in_helper",
        "compiled:22",
        "inlined:31",
        "deeper:41",
        "in_interpreter",
        "callback:1",
        "in_leaf",
    ];
    assert_eq!(stack, expected);
    assert_eq!(ShadowStack::depth(), 0);
}

#[test]
fn a_guest_frame_is_below_the_inlined_helper_that_pushed_it_and_above_its_inlined_callees() {
    let _alone = alone();
    #[inline(always)]
    fn in_builtin() -> Vec<String> {
        black_box(in_leaf(0))
    }
    #[inline(always)]
    fn in_call() -> Vec<String> {
        let _frame = Function::new("script", "demo.src", 1).enter();
        black_box(in_builtin())
    }
    assert_eq!(in_helper(in_call), ["in_helper", "in_call", "script:1", "in_builtin", "in_leaf"]);
}

#[test]
fn a_function_lasts_until_each_of_its_makers_has_retired_it() {
    let _alone = alone();
    let [first, second] = [(); 2].map(|()| Function::new("twice", "demo.src", 5));
    first.retire();
    assert_eq!(Function::new("twice", "demo.src", 5), second);
    second.retire();
    second.retire();
    assert_ne!(Function::new("twice", "demo.src", 5), second);
}

#[test]
fn a_state_that_is_unsafe_to_walk_has_no_guest_frames() {
    let _alone = alone();
    let caller = Caller::new();
    let _code = caller.described("compiled").register().unwrap();
    let _state = State::new("moving").unsafe_to_walk().enter();
    assert_eq!(in_interpreter("main", 3, || in_leaf(0)), ["in_interpreter", "in_leaf"]);
    assert_eq!(
        in_interpreter("main", 3, || caller.call(|| in_helper(|| in_leaf(0)))),
        ["in_helper", "in_leaf"]
    );
}

#[test]
fn the_shadow_stack_grows_and_can_be_set_aside() {
    let _alone = alone();
    let function = Function::new("again", "", 7);
    (0..1000).for_each(|_| _ = ShadowStack::push(function));
    let mut aside = ShadowStack::new();
    aside.swap();
    assert_eq!(in_leaf(0), ["in_leaf"]);
    let taken = thread::spawn(move || {
        aside.swap();
        in_leaf(0)
    });
    assert_eq!(taken.join().unwrap().iter().filter(|frame| *frame == "again:7").count(), 1000);
}

#[test]
fn a_walkers_frames_are_merged_with_the_shadow_stacks() {
    let _alone = alone();
    struct Frames(Vec<InterpreterFrame>);
    // SAFETY: it only reads a list that does not change.
    unsafe impl Walker for Frames {
        fn next(&self, cursor: &mut usize) -> Option<InterpreterFrame> {
            *cursor += 1;
            self.0.iter().nth_back(*cursor - 1).copied()
        }
    }
    #[inline(never)]
    fn in_walked(outermost: usize) -> Vec<String> {
        let frame = |name: &str, line: u32| InterpreterFrame::new(Function::new(name, "", 0), line);
        let frames = Frames(vec![frame("first", 1).at(outermost), frame("second", 2), frame("third", 3)]);
        with_walker(&frames, || in_interpreter("shadow", 4, || in_leaf(0)))
    }
    let position = stack_position();
    let expected =
        ["first:1", "in_helper", "in_walked", "second:2", "third:3", "in_interpreter", "shadow:4", "in_leaf"];
    assert_eq!(in_helper(|| in_walked(position)), expected);
    assert_eq!(in_leaf(0), ["in_leaf"]);
}

#[test]
fn code_is_named_as_it_was_when_it_was_sampled() {
    let _alone = alone();
    let (caller, elsewhere) = (Caller::new(), Caller::new());
    let sample = |caller: Caller| {
        let mut buffer = [Frame::default(); 256];
        let stack = caller.call(|| Sampler::new().this_thread(0, &mut buffer));
        (
            *stack
                .frames()
                .iter()
                .find(|frame| frame.address() == Some(caller.0 + u64::from(CALL.end) - 1))
                .unwrap(),
            stack.time(),
        )
    };
    let mut samples = vec![sample(caller)];
    let _heap = CodeHeap::declare(caller.0, 4096).unwrap();
    let _neighbour =
        Code::builder("neighbour", caller.0 + crate::os::CALLER.len() as u64, 8).register().unwrap();
    let first = caller.described("first").register().unwrap();
    samples.push(sample(caller));
    let mut second = caller.described("second").register().unwrap();
    drop(first);
    samples.push(sample(caller));
    second.move_to(elsewhere.0).unwrap();
    samples.extend([sample(caller), sample(elsewhere)]);

    let name = |(frame, time)| Symbolizer::new().frame(frame, time).remove(0);
    let names: Vec<_> =
        samples.into_iter().map(name).map(|symbol| format!("{:.6} {:?}", symbol.name, symbol.kind)).collect();
    assert_eq!(
        names,
        ["[unkno Unknown", "first Collected", "second Guest", "[colle Collected", "second Guest"]
    );
}

#[test]
fn a_simulators_registers_take_the_place_of_the_hosts() {
    let _alone = alone();
    let _code = [("start", 0x100), ("middle", 0x200), ("leaf", 0x300)].map(|(name, address)| {
        Code::builder(name, address, 0x100).prologue_offset(8).line(0, 1).line(0x10, 2).register().unwrap()
    });
    // From 0x8000 up: the frame records of leaf, middle and start.
    let memory: [u64; 6] = [0x8010, 0x220, 0x8020, 0x110, 0, 0];
    let simulator = Simulator::new(0x8000..0x8030, memory.as_ptr().cast());
    let at = |pc, sp, fp, link| {
        simulator.set(pc, sp, fp);
        simulator.set_link(link);
        simulator.run(|| in_leaf(0))
    };
    assert_eq!(at(0x350, 0x8000, 0x8000, 0), ["start:1", "middle:2", "leaf:2"]);
    assert_eq!(at(0x300, 0x8008, 0x8010, 0), ["start:1", "middle:2", "leaf:1"]);
    assert_eq!(at(0x304, 0x8010, 0x8010, 0x208), ["start:1", "middle:1", "leaf:1"]);
    assert_eq!(at(0x350, 0x8000, 0x9000, 0), ["leaf:2"]);
    let lost = Simulator::new(0..u64::MAX, std::ptr::null());
    lost.set(0x350, 8, 16);
    assert_eq!(lost.run(|| in_leaf(0)), ["leaf:2"]);
}

#[test]
fn other_threads_are_sampled_by_many_callers_at_once_beside_the_timers() {
    let (_alone, session) = (alone(), Options::new().rate(10_000).start().unwrap());
    let (isolate, done, (sender, receiver)) = (Isolate::new("busy"), AtomicBool::new(false), channel());
    thread::scope(|scope| {
        scope.spawn(|| {
            let (_inside, _state) = (isolate.enter(), State::COMPILING.enter());
            in_interpreter("script", 5, || {
                sender.send(ThreadId::current()).unwrap();
                while !done.load(Relaxed) {
                    std::hint::spin_loop();
                }
            });
        });
        let (target, function, id) =
            (receiver.recv().unwrap(), Function::new("script", "demo.src", 1), isolate.id());
        let ask = move || {
            let (mut buffer, sampler) = ([Frame::default(); 256], Sampler::new());
            let before = ALLOCATIONS.get();
            for _ in 0..200 {
                let stack = sampler.thread(target, PATIENCE, &mut buffer).unwrap();
                assert!(stack.is_whole() && stack.isolate() == Some(id) && stack.state() == State::COMPILING);
                assert!(stack.frames().iter().any(|frame| frame.interpreted() == Some((function, 5))));
                assert!(sampler.this_thread(0, &mut buffer).is_whole());
            }
            ALLOCATIONS.get() - before
        };
        let askers: Vec<_> = (0..40).map(|_| scope.spawn(ask)).collect();
        let outcomes: Vec<_> = askers.into_iter().map(|asker| asker.join().ok()).collect();
        done.store(true, Relaxed);
        assert_eq!(outcomes, [Some(0); 40]);
    });
    assert!(session.stop().unwrap().sample_count() > 0);
}

#[test]
fn a_failed_request_says_why() {
    let _alone = alone();
    let (sampler, mut buffer) = (Sampler::new(), [Frame::default(); 64]);
    assert!(sampler.thread(ThreadId::current(), PATIENCE, &mut buffer).unwrap().is_whole());
    let mut failure =
        |thread, timeout| sampler.thread(thread, timeout, &mut buffer).err().map(|error| error.kind());
    assert_eq!(
        failure(thread::spawn(ThreadId::current).join().unwrap(), PATIENCE),
        Some(ErrorKind::ThreadGone)
    );
}
