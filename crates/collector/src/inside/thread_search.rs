//! When the library's engine looks for new threads. A thread is not sampled until a scan has found it.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tickscope_os::{ThreadList, own_cpu_ns};
use tickscope_probe::sys;
use tickscope_recorder::{ProcessId, Subscriber, Update, lock};

/// Programs mostly start their threads just after their session. So the interval begins short, and doubles at each scan.
const FIRST_INTERVAL: Duration = Duration::from_micros(500);
const LONGEST_INTERVAL: Duration = Duration::from_millis(20);
/// With thousands of threads, looking for more still takes no more than one part in this many of a core.
const REST_FACTOR: u64 = 50;
/// That share is kept over about this long, so that one slow scan does not put off the next.
const AVERAGING_NS: u64 = 1_000_000_000;

pub(super) struct ThreadSearch {
    /// It outlives engines, because threads keep their signal stacks.
    pub threads: Arc<Mutex<ThreadList>>,
    pub interval: Duration,
    next_scan_ns: u64,
    /// When a new thread is known of, the next scan is as early as this.
    earliest_scan_ns: u64,
    /// Whether there has been a scan since the engine last took note of the threads.
    pub has_scanned: bool,
}

impl ThreadSearch {
    pub fn new(threads: Arc<Mutex<ThreadList>>) -> Self {
        Self { threads, interval: FIRST_INTERVAL, next_scan_ns: 0, earliest_scan_ns: 0, has_scanned: false }
    }

    pub fn is_due(&self) -> bool {
        let has_new_threads = lock(&self.threads).has_new_threads();
        sys::now_ns() >= if has_new_threads { self.earliest_scan_ns } else { self.next_scan_ns }
    }

    pub fn scan(&mut self) -> io::Result<()> {
        let (began_ns, cpu_before_ns) = (sys::now_ns(), own_cpu_ns().unwrap_or(0));
        let scanned = lock(&self.threads).scan();
        self.has_scanned = true;
        // Waiting for a processor is no cost, and a coarse CPU clock can step by more than a scan takes.
        let cpu_ns = own_cpu_ns().unwrap_or(0).saturating_sub(cpu_before_ns);
        let rest_ns = REST_FACTOR * cpu_ns.min(sys::now_ns() - began_ns);
        self.earliest_scan_ns = self.earliest_scan_ns.max(began_ns.saturating_sub(AVERAGING_NS)) + rest_ns;
        self.interval = LONGEST_INTERVAL.min(2 * self.interval);
        self.next_scan_ns = self.earliest_scan_ns.max(began_ns + self.interval.as_nanos() as u64);
        scanned
    }
}

/// Passes updates on, and scans between them when that is due. A poll that has to open files can take far longer
/// than the interval between scans, and the first poll comes just as a program starts its threads.
pub(super) struct Scanning<'a> {
    pub search: &'a mut ThreadSearch,
    pub subscriber: &'a mut dyn Subscriber,
}

impl Subscriber for Scanning<'_> {
    fn accept(&mut self, process: ProcessId, update: &Update<'_>) {
        if sys::now_ns() >= self.search.next_scan_ns {
            // What fails here is tried at the next scan.
            let _ = self.search.scan();
        }
        self.subscriber.accept(process, update);
    }

    fn maintain(&mut self, cpu_ns: &dyn Fn() -> u64) {
        self.subscriber.maintain(cpu_ns);
    }
}
