//! Preloaded, it profiles a program with the pprof crate at the rate in `RATE`, and never reports.

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = start;

extern "C" fn start() {
    let rate = std::env::var("RATE").ok().and_then(|rate| rate.parse().ok()).expect("RATE");
    std::mem::forget(pprof::ProfilerGuard::new(rate).expect("a profiler"));
}
