//! Exports the functions that open, write, narrow down and iterate over profiles.

use std::ffi::{c_char, c_void};
use std::io::Write;

use library::{Format, IsolateId, Metric, Profile, Sample, Timestamp};

use crate::arguments::{deliver, path, required};
use crate::handles::{ISOLATES, PROFILES};
use crate::sampler::{CSymbol, tickscope_symbol};
use crate::status::{Failure, Outcome, TICKSCOPE_IO, guarded, invalid, tickscope_status};
use crate::strings::c_string;
use crate::tags::{CLabels, tickscope_isolate, tickscope_label};
use crate::writer::{CallbackWriter, tickscope_write};

/// A set of samples with all their names.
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

/// The time that was sampled, or bytes if no time was.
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
pub const TICKSCOPE_METRIC_RUN_QUEUE: u32 = 11;

/// One stack of one thread at one moment. It is valid only during the visit. Texts are empty where there is none.
#[repr(C)]
pub struct tickscope_sample {
    pub size: usize,
    pub time_ns: u64,
    pub cpu_ns: u64,
    pub wall_ns: u64,
    /// The number of samples that this one stands for: 1, except for a thread that slept through several.
    pub count: u64,
    pub thread: u64,
    pub thread_name: *const c_char,
    pub isolate: tickscope_isolate,
    pub isolate_name: *const c_char,
    pub state: *const c_char,
    pub labels: *const tickscope_label,
    pub label_count: usize,
    /// The frames, leaf first.
    pub frames: *const *const tickscope_symbol,
    pub frame_count: usize,
    pub is_whole: bool,
    pub reserved: [u8; 7],
}

/// A sampled allocation. It is valid only during the visit.
#[repr(C)]
pub struct tickscope_allocation {
    pub size: usize,
    /// The number of bytes that the program asked for.
    pub object_size: u64,
    /// The bytes and the objects that this sample stands for, including its own.
    pub bytes: u64,
    pub objects: u64,
    pub class_name: *const c_char,
    /// The time when the object was freed, or zero if it was still live at the profile's end.
    pub freed_ns: u64,
}

pub(crate) fn keep_profile(profile: Profile) -> tickscope_profile {
    tickscope_profile { id: PROFILES.add(profile) }
}

/// The format for a `TICKSCOPE_FORMAT_` constant.
pub(crate) fn format_of(number: u32) -> Outcome<Format> {
    Ok(match number {
        TICKSCOPE_FORMAT_RECORDING => Format::Recording,
        TICKSCOPE_FORMAT_FOLDED => Format::Folded,
        TICKSCOPE_FORMAT_FLAMEGRAPH => Format::Flamegraph,
        TICKSCOPE_FORMAT_PPROF => Format::Pprof,
        TICKSCOPE_FORMAT_CHROME => Format::Chrome,
        TICKSCOPE_FORMAT_CPUPROFILE => Format::Cpuprofile,
        TICKSCOPE_FORMAT_SPEEDSCOPE => Format::Speedscope,
        TICKSCOPE_FORMAT_FIREFOX => Format::Firefox,
        TICKSCOPE_FORMAT_PROFILE_JSON => Format::ProfileJson,
        TICKSCOPE_FORMAT_HTML => Format::Html,
        _ => return Err(invalid("the format is unknown; use a TICKSCOPE_FORMAT_ constant")),
    })
}

/// Opens a recording.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_profile_open(
    file: *const c_char,
    out: *mut tickscope_profile,
) -> tickscope_status {
    // SAFETY: the pointers are null or valid.
    guarded(|| unsafe { deliver(out, || Ok(keep_profile(Profile::open(path(file)?)?))) })
}

/// Writes the profile as a recording that only its owner can read. On Windows the file has its folder's rights.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_profile_save(
    profile: tickscope_profile,
    file: *const c_char,
) -> tickscope_status {
    // SAFETY: the pointer is null or valid.
    guarded(|| unsafe { Ok(PROFILES.get(profile.id)?.save(path(file)?)?) })
}

/// Writes the profile through `write`, in a `TICKSCOPE_FORMAT_` format and measuring a `TICKSCOPE_METRIC_` metric.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_profile_export(
    profile: tickscope_profile,
    format: u32,
    metric: u32,
    write: tickscope_write,
    stream: *mut c_void,
) -> tickscope_status {
    guarded(|| {
        let profile = PROFILES.get(profile.id)?;
        let format = format_of(format)?;
        let out = CallbackWriter::new(write, stream)?;
        let metric = match metric {
            TICKSCOPE_METRIC_DEFAULT => return Ok(profile.export(format, out)?),
            TICKSCOPE_METRIC_CPU => Metric::Cpu,
            TICKSCOPE_METRIC_WALL => Metric::Wall,
            TICKSCOPE_METRIC_OFF_CPU => Metric::OffCpu,
            TICKSCOPE_METRIC_SAMPLES => Metric::Samples,
            TICKSCOPE_METRIC_ALLOC_BYTES => Metric::AllocBytes,
            TICKSCOPE_METRIC_ALLOC_OBJECTS => Metric::AllocObjects,
            TICKSCOPE_METRIC_LIVE_BYTES => Metric::LiveBytes,
            TICKSCOPE_METRIC_LIVE_OBJECTS => Metric::LiveObjects,
            TICKSCOPE_METRIC_PEAK_BYTES => Metric::PeakBytes,
            TICKSCOPE_METRIC_PEAK_OBJECTS => Metric::PeakObjects,
            TICKSCOPE_METRIC_RUN_QUEUE => Metric::RunQueue,
            _ => return Err(invalid("the metric is unknown; use a TICKSCOPE_METRIC_ constant")),
        };
        Ok(profile.export_metric(format, metric, out)?)
    })
}

/// Writes a few lines on the profile's quality.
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

/// Makes a profile of only what happened in one isolate, which may have shut down.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_profile_isolate(
    profile: tickscope_profile,
    isolate: tickscope_isolate,
    out: *mut tickscope_profile,
) -> tickscope_status {
    let make = || {
        let id = IsolateId::from_raw(isolate.id).ok_or_else(|| ISOLATES.stale())?;
        Ok(keep_profile(PROFILES.get(profile.id)?.isolate(id)?))
    };
    // SAFETY: the pointer is null or valid.
    guarded(|| unsafe { deliver(out, make) })
}

/// Makes a profile of only what happened from `from_ns` up to, but not including, `until_ns`.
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

/// Gives the number of samples of time. Allocations are not counted.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_profile_sample_count(
    profile: tickscope_profile,
    out: *mut u64,
) -> tickscope_status {
    // SAFETY: the pointer is null or valid.
    guarded(|| unsafe { deliver(out, || Ok(PROFILES.get(profile.id)?.sample_count())) })
}

/// Gives the number of samples that newer ones have pushed out of the session's windows.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_profile_overwritten(
    profile: tickscope_profile,
    out: *mut u64,
) -> tickscope_status {
    // SAFETY: the pointer is null or valid.
    guarded(|| unsafe { deliver(out, || Ok(PROFILES.get(profile.id)?.overwritten())) })
}

fn with_c_sample(sample: Sample<'_>, visit: impl FnOnce(&tickscope_sample)) {
    let thread_name = c_string(sample.thread_name());
    let isolate_name = c_string(sample.isolate_name().unwrap_or_default());
    let state = c_string(sample.state().unwrap_or_default());
    let labels = CLabels::new(sample.labels());
    let symbols: Vec<CSymbol> = sample.frames().map(CSymbol::from).collect();
    let frames: Vec<*const tickscope_symbol> = symbols.iter().map(CSymbol::as_ptr).collect();
    visit(&tickscope_sample {
        size: size_of::<tickscope_sample>(),
        time_ns: sample.time().as_nanos(),
        cpu_ns: sample.cpu_time().as_nanos() as u64,
        wall_ns: sample.wall_time().as_nanos() as u64,
        count: sample.count(),
        thread: sample.thread().as_raw(),
        thread_name: thread_name.as_ptr(),
        isolate: tickscope_isolate { id: sample.isolate().map_or(0, IsolateId::as_raw) },
        isolate_name: isolate_name.as_ptr(),
        state: state.as_ptr(),
        labels: labels.list.as_ptr(),
        label_count: labels.list.len(),
        frames: frames.as_ptr(),
        frame_count: frames.len(),
        is_whole: sample.is_whole(),
        reserved: [0; _],
    });
}

/// Visits the samples of time, oldest first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_profile_for_each_sample(
    profile: tickscope_profile,
    visit: Option<unsafe extern "C" fn(data: *mut c_void, sample: *const tickscope_sample)>,
    data: *mut c_void,
) -> tickscope_status {
    guarded(|| {
        let visit = required(visit, "visit")?;
        // SAFETY: the caller gave `visit` to be called with `data`, and the arguments outlive the call.
        let visit = |sample: &tickscope_sample| unsafe { visit(data, sample) };
        Ok(PROFILES.get(profile.id)?.for_each_sample(|sample| with_c_sample(sample, visit))?)
    })
}

/// Visits the sampled allocations, oldest first. Each comes with a sample that has its thread, tags and frames.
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
        let visit = required(visit, "visit")?;
        Ok(PROFILES.get(profile.id)?.for_each_allocation(|sample, allocation| {
            let class_name = c_string(allocation.class.unwrap_or_default());
            let allocation = tickscope_allocation {
                size: size_of::<tickscope_allocation>(),
                object_size: allocation.size,
                bytes: allocation.bytes,
                objects: allocation.objects,
                class_name: class_name.as_ptr(),
                freed_ns: allocation.freed.map_or(0, Timestamp::as_nanos),
            };
            // SAFETY: the caller gave `visit` to be called with `data`, and the arguments outlive the call.
            with_c_sample(sample, |sample| unsafe { visit(data, sample, &allocation) });
        })?)
    })
}

/// A thread entered or left an isolate. The event is valid only during the visit.
#[repr(C)]
pub struct tickscope_isolate_event {
    pub size: usize,
    pub time_ns: u64,
    pub thread: u64,
    pub isolate: tickscope_isolate,
    pub entered: bool,
    pub reserved: [u8; 7],
}

/// Visits each event of a thread entering or leaving an isolate, oldest first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_profile_for_each_isolate_event(
    profile: tickscope_profile,
    visit: Option<unsafe extern "C" fn(data: *mut c_void, event: *const tickscope_isolate_event)>,
    data: *mut c_void,
) -> tickscope_status {
    guarded(|| {
        let visit = required(visit, "visit")?;
        Ok(PROFILES.get(profile.id)?.for_each_isolate_event(|event| {
            let event = tickscope_isolate_event {
                size: size_of::<tickscope_isolate_event>(),
                time_ns: event.time.as_nanos(),
                thread: event.thread.as_raw(),
                isolate: tickscope_isolate { id: event.isolate.as_raw() },
                entered: event.entered,
                reserved: [0; _],
            };
            // SAFETY: the caller gave `visit` to be called with `data`, and the arguments outlive the call.
            unsafe { visit(data, &event) };
        })?)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn tickscope_profile_free(profile: tickscope_profile) -> tickscope_status {
    guarded(|| PROFILES.remove(profile.id).map(drop))
}
