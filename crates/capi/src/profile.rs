//! Profiles.

use std::ffi::{CString, c_char, c_void};
use std::io::{self, Write};

use library::{Allocation, Format, IsolateId, Metric, Profile, Sample, Timestamp};

use crate::arguments::{c_string, deliver, path};
use crate::handles::Handles;
use crate::sampler::{CSymbol, tickscope_symbol};
use crate::status::{Failure, Outcome, TICKSCOPE_IO, guarded, invalid, tickscope_status};
use crate::tags::{tickscope_isolate, tickscope_label};

pub(crate) static PROFILES: Handles<Profile> = Handles::new("profile");

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct tickscope_profile {
    pub id: u64,
}

/// The `.tks` file that every `tickscope` command reads.
pub const TICKSCOPE_FORMAT_RECORDING: u32 = 0;
pub const TICKSCOPE_FORMAT_FOLDED: u32 = 1;
pub const TICKSCOPE_FORMAT_FLAMEGRAPH: u32 = 2;
pub const TICKSCOPE_FORMAT_PPROF: u32 = 3;
pub const TICKSCOPE_FORMAT_CHROME: u32 = 4;
pub const TICKSCOPE_FORMAT_CPUPROFILE: u32 = 5;
pub const TICKSCOPE_FORMAT_SPEEDSCOPE: u32 = 6;
pub const TICKSCOPE_FORMAT_FIREFOX: u32 = 7;
pub const TICKSCOPE_FORMAT_PROFILE_JSON: u32 = 8;
pub const TICKSCOPE_FORMAT_HTML: u32 = 9;

/// The time that was sampled, or failing that the bytes.
pub const TICKSCOPE_METRIC_DEFAULT: u32 = 0;
pub const TICKSCOPE_METRIC_CPU: u32 = 1;
pub const TICKSCOPE_METRIC_WALL: u32 = 2;
pub const TICKSCOPE_METRIC_OFF_CPU: u32 = 3;
pub const TICKSCOPE_METRIC_SAMPLES: u32 = 4;
pub const TICKSCOPE_METRIC_ALLOC_BYTES: u32 = 5;
pub const TICKSCOPE_METRIC_ALLOC_OBJECTS: u32 = 6;
pub const TICKSCOPE_METRIC_LIVE_BYTES: u32 = 7;
pub const TICKSCOPE_METRIC_LIVE_OBJECTS: u32 = 8;
pub const TICKSCOPE_METRIC_PEAK_BYTES: u32 = 9;
pub const TICKSCOPE_METRIC_PEAK_OBJECTS: u32 = 10;

/// Writes all the bytes, or returns false.
pub type tickscope_write =
    Option<unsafe extern "C" fn(stream: *mut c_void, bytes: *const u8, length: usize) -> bool>;

/// It is valid only during the visit. Texts are empty where there is none.
#[repr(C)]
pub struct tickscope_sample {
    pub size: usize,

    pub time_ns: u64,
    pub cpu_ns: u64,
    pub wall_ns: u64,
    /// It is 1, except for a thread that slept through several samples.
    pub count: u64,
    pub thread: u64,
    pub thread_name: *const c_char,
    pub isolate: tickscope_isolate,
    pub isolate_name: *const c_char,
    pub state: *const c_char,
    pub labels: *const tickscope_label,
    pub label_count: usize,
    /// Leaf first.
    pub frames: *const *const tickscope_symbol,
    pub frame_count: usize,
    pub is_whole: bool,
    pub reserved: [u8; 7],
}

/// It is valid only during the visit.
#[repr(C)]
pub struct tickscope_allocation {
    pub size: usize,
    /// The bytes that were asked for.
    pub object_size: u64,
    /// What it stands for, itself included.
    pub bytes: u64,
    pub objects: u64,
    pub class_name: *const c_char,
    /// Zero if it was still live at the profile's end.
    pub freed_ns: u64,
}

pub struct CallbackWriter {
    pub write: unsafe extern "C" fn(*mut c_void, *const u8, usize) -> bool,
    pub stream: *mut c_void,
    pub close: Option<unsafe extern "C" fn(*mut c_void)>,
}

impl CallbackWriter {
    fn new(write: tickscope_write, stream: *mut c_void) -> Outcome<Self> {
        Ok(Self {
            write: write.ok_or_else(|| invalid("`write` is null; it is required"))?,
            stream,
            close: None,
        })
    }
}

impl Write for CallbackWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // SAFETY: the caller gave it for us to call in this way.
        let written = unsafe { (self.write)(self.stream, bytes.as_ptr(), bytes.len()) };
        written.then_some(bytes.len()).ok_or_else(|| io::Error::other("the write callback failed"))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for CallbackWriter {
    fn drop(&mut self) {
        if let Some(close) = self.close {
            // SAFETY: the caller gave it for us to call, once for each stream.
            unsafe { close(self.stream) };
        }
    }
}

pub fn keep_profile(profile: Profile) -> tickscope_profile {
    tickscope_profile { id: PROFILES.add(profile) }
}

pub fn format_of(number: u32) -> Outcome<Format> {
    let formats = [
        Format::Recording,
        Format::Folded,
        Format::Flamegraph,
        Format::Pprof,
        Format::Chrome,
        Format::Cpuprofile,
        Format::Speedscope,
        Format::Firefox,
        Format::ProfileJson,
        Format::Html,
    ];
    formats
        .get(number as usize)
        .copied()
        .ok_or_else(|| invalid("the format is unknown; use a TICKSCOPE_FORMAT_ constant"))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_profile_open(
    file: *const c_char,
    out: *mut tickscope_profile,
) -> tickscope_status {
    // SAFETY: the pointers are null or valid.
    guarded(|| unsafe { deliver(out, || Ok(keep_profile(Profile::open(path(file)?)?))) })
}

/// Writes a recording that only its owner can read, or on Windows with its folder's rights.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_profile_save(
    profile: tickscope_profile,
    file: *const c_char,
) -> tickscope_status {
    // SAFETY: the pointer is null or valid.
    guarded(|| unsafe { Ok(PROFILES.get(profile.id)?.save(path(file)?)?) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_profile_export(
    profile: tickscope_profile,
    format: u32,
    metric: u32,
    write: tickscope_write,
    stream: *mut c_void,
) -> tickscope_status {
    guarded(|| {
        let (profile, format, out) =
            (PROFILES.get(profile.id)?, format_of(format)?, CallbackWriter::new(write, stream)?);
        let metrics = [
            None,
            Some(Metric::Cpu),
            Some(Metric::Wall),
            Some(Metric::OffCpu),
            Some(Metric::Samples),
            Some(Metric::AllocBytes),
            Some(Metric::AllocObjects),
            Some(Metric::LiveBytes),
            Some(Metric::LiveObjects),
            Some(Metric::PeakBytes),
            Some(Metric::PeakObjects),
        ];
        match metrics
            .get(metric as usize)
            .ok_or_else(|| invalid("the metric is unknown; use a TICKSCOPE_METRIC_ constant"))?
        {
            Some(metric) => Ok(profile.export_metric(format, *metric, out)?),
            None => Ok(profile.export(format, out)?),
        }
    })
}

/// Writes a few lines on its quality.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_profile_summary(
    profile: tickscope_profile,
    write: tickscope_write,
    stream: *mut c_void,
) -> tickscope_status {
    guarded(|| {
        let text = format!("{}\n", PROFILES.get(profile.id)?);
        CallbackWriter::new(write, stream)?
            .write_all(text.as_bytes())
            .map_err(|error| Failure(TICKSCOPE_IO, error.to_string().into()))
    })
}

/// Only what happened in one isolate, which may have shut down.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_profile_isolate(
    profile: tickscope_profile,
    isolate: tickscope_isolate,
    out: *mut tickscope_profile,
) -> tickscope_status {
    let make = || {
        let id = IsolateId::from_raw(isolate.id).ok_or_else(|| crate::tags::ISOLATES.stale())?;
        Ok(keep_profile(PROFILES.get(profile.id)?.isolate(id)?))
    };
    // SAFETY: the pointer is null or valid.
    guarded(|| unsafe { deliver(out, make) })
}

/// Only what happened from one time up to another.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_profile_between(
    profile: tickscope_profile,
    from_ns: u64,
    until_ns: u64,
    out: *mut tickscope_profile,
) -> tickscope_status {
    let times = Timestamp::from_nanos(from_ns)..Timestamp::from_nanos(until_ns);
    // SAFETY: the pointer is null or valid.
    guarded(|| unsafe { deliver(out, || Ok(keep_profile(PROFILES.get(profile.id)?.between(times)?))) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_profile_sample_count(
    profile: tickscope_profile,
    out: *mut u64,
) -> tickscope_status {
    // SAFETY: the pointer is null or valid.
    guarded(|| unsafe { deliver(out, || Ok(PROFILES.get(profile.id)?.sample_count())) })
}

/// How many samples newer ones have pushed out of the session's windows.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_profile_overwritten(
    profile: tickscope_profile,
    out: *mut u64,
) -> tickscope_status {
    // SAFETY: the pointer is null or valid.
    guarded(|| unsafe { deliver(out, || Ok(PROFILES.get(profile.id)?.overwritten())) })
}

fn with_c_sample(sample: Sample<'_>, visit: impl FnOnce(&tickscope_sample)) {
    let names = [Some(sample.thread_name()), sample.isolate_name(), sample.state()]
        .map(|name| c_string(name.unwrap_or_default()));
    let texts: Vec<[CString; 2]> = sample.labels().map(|(key, value)| [key, value].map(c_string)).collect();
    let labels: Vec<_> = texts
        .iter()
        .map(|[key, value]| tickscope_label { key: key.as_ptr(), value: value.as_ptr() })
        .collect();
    let symbols: Vec<CSymbol> = sample.frames().map(CSymbol::from).collect();
    let frames: Vec<*const tickscope_symbol> = symbols.iter().map(CSymbol::as_ptr).collect();
    visit(&tickscope_sample {
        size: size_of::<tickscope_sample>(),
        time_ns: sample.time().as_nanos(),
        cpu_ns: sample.cpu_time().as_nanos() as u64,
        wall_ns: sample.wall_time().as_nanos() as u64,
        count: sample.count(),
        thread: sample.thread().as_raw(),
        thread_name: names[0].as_ptr(),
        isolate: tickscope_isolate { id: sample.isolate().map_or(0, IsolateId::as_raw) },
        isolate_name: names[1].as_ptr(),
        state: names[2].as_ptr(),
        labels: labels.as_ptr(),
        label_count: labels.len(),
        frames: frames.as_ptr(),
        frame_count: frames.len(),
        is_whole: sample.is_whole(),
        reserved: [0; _],
    });
}

/// Visits the samples in order of time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_profile_for_each_sample(
    profile: tickscope_profile,
    visit: Option<unsafe extern "C" fn(data: *mut c_void, sample: *const tickscope_sample)>,
    data: *mut c_void,
) -> tickscope_status {
    guarded(|| {
        let visit = visit.ok_or_else(|| invalid("`visit` is null; it is required"))?;
        // SAFETY: the caller gave it for us to call in this way.
        let visit = |sample: &tickscope_sample| unsafe { visit(data, sample) };
        Ok(PROFILES.get(profile.id)?.for_each_sample(|sample| with_c_sample(sample, visit))?)
    })
}

/// Visits the sampled allocations in order of time, each with a sample that has its thread, tags and frames.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_profile_for_each_allocation(
    profile: tickscope_profile,
    visit: Option<
        unsafe extern "C" fn(
            data: *mut c_void,
            sample: *const tickscope_sample,
            allocation: *const tickscope_allocation,
        ),
    >,
    data: *mut c_void,
) -> tickscope_status {
    guarded(|| {
        let visit = visit.ok_or_else(|| invalid("`visit` is null; it is required"))?;
        Ok(PROFILES.get(profile.id)?.for_each_allocation(
            |sample, Allocation { size, bytes, objects, class, freed, .. }| {
                let (class, freed_ns) =
                    (c_string(class.unwrap_or_default()), freed.map_or(0, Timestamp::as_nanos));
                let allocation = tickscope_allocation {
                    size: size_of::<tickscope_allocation>(),
                    object_size: size,
                    bytes,
                    objects,
                    class_name: class.as_ptr(),
                    freed_ns,
                };
                // SAFETY: the caller gave it for us to call in this way.
                with_c_sample(sample, |sample| unsafe { visit(data, sample, &allocation) });
            },
        )?)
    })
}

/// A thread entered or left an isolate. It is valid only during the visit.
#[repr(C)]
pub struct tickscope_isolate_event {
    pub size: usize,
    pub time_ns: u64,
    pub thread: u64,
    pub isolate: tickscope_isolate,
    pub entered: bool,
    pub reserved: [u8; 7],
}

/// Visits the entries to and exits from isolates, in order of time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_profile_for_each_isolate_event(
    profile: tickscope_profile,
    visit: Option<unsafe extern "C" fn(data: *mut c_void, event: *const tickscope_isolate_event)>,
    data: *mut c_void,
) -> tickscope_status {
    guarded(|| {
        let visit = visit.ok_or_else(|| invalid("`visit` is null; it is required"))?;
        Ok(PROFILES.get(profile.id)?.for_each_isolate_event(|event| {
            let event = tickscope_isolate_event {
                size: size_of::<tickscope_isolate_event>(),
                time_ns: event.time.as_nanos(),
                thread: event.thread.as_raw(),
                isolate: tickscope_isolate { id: event.isolate.as_raw() },
                entered: event.entered,
                reserved: [0; _],
            };
            // SAFETY: the caller gave it for us to call in this way.
            unsafe { visit(data, &event) };
        })?)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn tickscope_profile_free(profile: tickscope_profile) -> tickscope_status {
    guarded(|| PROFILES.remove(profile.id).map(drop))
}
