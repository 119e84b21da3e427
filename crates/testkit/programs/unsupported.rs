//! A runtime with no `cfg`, for a target on which Tickscope does nothing.

use tickscope::*;

#[global_allocator]
static ALLOCATOR: Allocator<std::alloc::System> = Allocator::new(std::alloc::System);

/// Returns 1 if both ways of asking for a session say that it is unsupported.
#[unsafe(no_mangle)]
pub extern "C" fn run() -> u32 {
    let (isolate, script, heap) = (Isolate::new("vm"), Function::new("script", "a.js", 1), Heap::new());
    let _tags = (isolate.enter(), State::new("parsing").enter(), label("tenant", "acme"), script.enter());
    ShadowStack::set_line(2);
    register_thread();
    Code::builder("stub", 0x1000, 16).register().unwrap().move_to(0x2000).unwrap();
    heap.allocated(0x3000, 64, Class::new("Pair"), 0);
    heap.freed(0x3000);
    let mut buffer = [Frame::default(); 8];
    let stack = Sampler::new().this_thread(0, &mut buffer);
    assert!(Symbolizer::new().stack(&stack).is_empty() && Session::from_env().unwrap().is_none());
    let is_refused =
        |started: Result<Session>| started.is_err_and(|error| error.kind() == ErrorKind::Unsupported);
    (is_refused(Session::start()) && is_refused(Options::new().heap_interval(1).cpu(false).start())).into()
}
