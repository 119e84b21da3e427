// Tickscope: a sampling profiler to embed in a language runtime. SPDX-License-Identifier: MIT OR Apache-2.0
// Generated from crates/capi. To bring it up to date: UPDATE_HEADER=1 cargo test -p tickscope-capi header
//
// - A function that can fail returns TICKSCOPE_OK or another status, and tickscope_last_error says what to do.
// - A handle is a small value. One that is zero, freed or made up gives TICKSCOPE_STALE_HANDLE and does no harm.
// - Zero a struct and set its `size` to its sizeof. Later versions only add fields, and zero asks for the default.
// - Later versions can add statuses, kinds and events. Times are on the clock of tickscope_now_ns.
// - Texts are UTF-8 and end with a zero. Invalid bytes become U+FFFD. Texts and tables are copied.
// - Any thread may call anything. A signal handler may call only the functions that say so.
// - A callback has to return: it may not throw or longjmp.

#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// A position in the calling function's frame, for tickscope_shadow_stack_push. The address of any of its locals will do
// too, but then the functions that are inlined into the caller are shown as callers of its guest frames.
#if defined(_MSC_VER) && !defined(__clang__)
#include <intrin.h>
#define TICKSCOPE_HERE _AddressOfReturnAddress()
#elif defined(__x86_64__) || defined(__aarch64__)
static inline __attribute__((always_inline)) const void *tickscope_instruction(void) {
  const void *address;
#ifdef __x86_64__
  __asm__ volatile("lea {-1(%%rip), %0|%0, [rip - 1]}" : "=r"(address));
#else
  __asm__ volatile("adr %0, ." : "=r"(address));
#endif
  return address;
}
#define TICKSCOPE_HERE tickscope_position_at(__builtin_frame_address(0), tickscope_instruction())
#else
#define TICKSCOPE_HERE __builtin_frame_address(0)
#endif

// Combine this flag with a state in which guest frames cannot be trusted. Samples in that state keep their time and
// tags, and have no guest frames.
#define TICKSCOPE_STATE_UNSAFE_TO_WALK 0x80000000u

// The header's version: the major number times a million, plus the minor times a thousand, plus the patch.
#define TICKSCOPE_VERSION 1000

#define TICKSCOPE_CLOCK_CPU 0

// All of each thread's time. No system call is disturbed.
#define TICKSCOPE_CLOCK_WALL 1

#define TICKSCOPE_ENGINE_AUTO 0

#define TICKSCOPE_ENGINE_PERF 1

#define TICKSCOPE_ENGINE_CPU_TIMER 2

// This engine reaches any rate without perf, but system calls can fail with EINTR. It is the only engine on Windows,
// where no call fails.
#define TICKSCOPE_ENGINE_INTERRUPTER 3

// Sample threads only while they are inside an isolate.
#define TICKSCOPE_OPTION_ISOLATES_ONLY 1

// Give each isolate a window of its own.
#define TICKSCOPE_OPTION_WINDOW_PER_ISOLATE 2

// Let `TICKSCOPE_*` variables replace these settings.
#define TICKSCOPE_OPTION_USE_ENVIRONMENT 4

// Sample allocations alone, with no timer and no signal.
#define TICKSCOPE_OPTION_NO_CPU 8

// A `heap_interval` that is cheap enough to leave on.
#define TICKSCOPE_DEFAULT_HEAP_INTERVAL 524288

// The `.tks` file that every `tickscope` command reads.
#define TICKSCOPE_FORMAT_RECORDING 0

#define TICKSCOPE_FORMAT_FOLDED 1

#define TICKSCOPE_FORMAT_FLAMEGRAPH 2

#define TICKSCOPE_FORMAT_PPROF 3

#define TICKSCOPE_FORMAT_CHROME 4

#define TICKSCOPE_FORMAT_CPUPROFILE 5

#define TICKSCOPE_FORMAT_SPEEDSCOPE 6

#define TICKSCOPE_FORMAT_FIREFOX 7

#define TICKSCOPE_FORMAT_PROFILE_JSON 8

#define TICKSCOPE_FORMAT_HTML 9

// The time that was sampled, or bytes if no time was.
#define TICKSCOPE_METRIC_DEFAULT 0

#define TICKSCOPE_METRIC_CPU 1

#define TICKSCOPE_METRIC_WALL 2

#define TICKSCOPE_METRIC_OFF_CPU 3

#define TICKSCOPE_METRIC_SAMPLES 4

#define TICKSCOPE_METRIC_ALLOC_BYTES 5

#define TICKSCOPE_METRIC_ALLOC_OBJECTS 6

#define TICKSCOPE_METRIC_LIVE_BYTES 7

#define TICKSCOPE_METRIC_LIVE_OBJECTS 8

#define TICKSCOPE_METRIC_PEAK_BYTES 9

#define TICKSCOPE_METRIC_PEAK_OBJECTS 10

#define TICKSCOPE_METRIC_RUN_QUEUE 11

// Names for `perf report`, in /tmp/perf-PID.map.
#define TICKSCOPE_CODE_LOG_PERF_MAP 0

// Code, lines and moves for `perf inject --jit`, in jit-PID.dump.
#define TICKSCOPE_CODE_LOG_JITDUMP 1

// Names in gdb's backtraces. It writes no file.
#define TICKSCOPE_CODE_LOG_GDB 2

// V8's low-level log, in code-PID.log.ll.
#define TICKSCOPE_CODE_LOG_LOW_LEVEL 3

// One ELF file of symbols, code-PID.elf, written at the end.
#define TICKSCOPE_CODE_LOG_ELF_SYMBOLS 4

#define TICKSCOPE_CODE_EVENT_CREATED 0

#define TICKSCOPE_CODE_EVENT_MOVED 1

#define TICKSCOPE_CODE_EVENT_RETIRED 2

#define TICKSCOPE_CODE_KIND_UNKNOWN 0

#define TICKSCOPE_CODE_KIND_NATIVE 1

// The code is generated or interpreted.
#define TICKSCOPE_CODE_KIND_GUEST 2

// The code was generated, and has since been retired.
#define TICKSCOPE_CODE_KIND_COLLECTED 3

// Answer every user of the machine, with no token. Listening then fails unless the address is loopback.
#define TICKSCOPE_LISTEN_NO_TOKEN 1

// The outcome of a call. Later versions can add more statuses.
typedef int32_t tickscope_status;

// A callback that writes all the bytes to `stream` and returns true, or returns false if it fails.
typedef bool (*tickscope_write)(void *stream, const uint8_t *bytes, size_t length);

// The settings of a session. A field that is zero has its default.
typedef struct tickscope_options {
  size_t size;
  // Samples per second of each thread's time, up to 10,000. The default is 1,000.
  uint32_t rate;
  // The most frames in a stack, up to 65,536. The default is 1,024.
  uint32_t depth;
  // A `TICKSCOPE_CLOCK_` constant.
  uint32_t clock;
  // A `TICKSCOPE_ENGINE_` constant.
  uint32_t engine;
  // Any `TICKSCOPE_OPTION_` flags.
  uint64_t flags;
  // Keep only this many of the newest samples. The default is to keep all.
  size_t window;
  // Write each isolate's profile to this directory when the isolate shuts down, and the whole profile when the
  // session ends.
  const char *directory;
  // In place of a directory, write the profiles through these callbacks, which any thread can call. `open` is given
  // `data` and a file name, and returns the stream that `write` and `close` are given, or null if it fails. `close`
  // can be null.
  void *(*open)(void *data, const char *name);
  tickscope_write write;
  void (*close)(void *stream);
  void *data;
  // Sample the allocations that are reported to heaps, once in this many bytes on average. 1 records them all.
  uint64_t heap_interval;
  // How many sampled allocations can be live at once. The default is enough for a heap of 128 GiB, up to 16 million
  // allocations.
  uint32_t heap_blocks;
  // The `TICKSCOPE_FORMAT_` format of the profiles that are written at shutdown.
  uint32_t format;
} tickscope_options;

// A session samples every thread of the process until it is stopped.
typedef struct tickscope_session {
  uint64_t id;
} tickscope_session;

// A set of samples with all their names.
typedef struct tickscope_profile {
  uint64_t id;
} tickscope_profile;

// A unit of execution that the runtime wants a profile of, such as a VM instance, a tenant or an actor.
typedef struct tickscope_isolate {
  uint64_t id;
} tickscope_isolate;

typedef struct tickscope_label {
  const char *key;
  const char *value;
} tickscope_label;

// A frame with its names. It is valid only during the visit. Texts are empty, and numbers zero, where they are not
// known.
typedef struct tickscope_symbol {
  size_t size;
  const char *name;
  const char *tier;
  const char *module;
  const char *file;
  uint64_t address;
  uint32_t line;
  uint32_t kind;
  // Whether this function is inlined into the next frame.
  bool is_inlined;
  uint8_t reserved[7];
} tickscope_symbol;

// One stack of one thread at one moment. It is valid only during the visit. Texts are empty where there is none.
typedef struct tickscope_sample {
  size_t size;
  uint64_t time_ns;
  uint64_t cpu_ns;
  uint64_t wall_ns;
  // The number of samples that this one stands for: 1, except for a thread that slept through several.
  uint64_t count;
  uint64_t thread;
  const char *thread_name;
  struct tickscope_isolate isolate;
  const char *isolate_name;
  const char *state;
  const struct tickscope_label *labels;
  size_t label_count;
  // The frames, leaf first.
  const struct tickscope_symbol *const *frames;
  size_t frame_count;
  bool is_whole;
  uint8_t reserved[7];
} tickscope_sample;

// A sampled allocation. It is valid only during the visit.
typedef struct tickscope_allocation {
  size_t size;
  // The number of bytes that the program asked for.
  uint64_t object_size;
  // The bytes and the objects that this sample stands for, including its own.
  uint64_t bytes;
  uint64_t objects;
  const char *class_name;
  // The time when the object was freed, or zero if it was still live at the profile's end.
  uint64_t freed_ns;
} tickscope_allocation;

// A thread entered or left an isolate. The event is valid only during the visit.
typedef struct tickscope_isolate_event {
  size_t size;
  uint64_t time_ns;
  uint64_t thread;
  struct tickscope_isolate isolate;
  bool entered;
  uint8_t reserved[7];
} tickscope_isolate_event;

// What a thread is doing, in the runtime's terms.
typedef uint32_t tickscope_state;

// A set of keys and values, such as a request's id and its tenant.
typedef struct tickscope_labels {
  uint64_t id;
} tickscope_labels;

// A kind of event on the timeline, such as a collection or a compilation.
typedef uint32_t tickscope_marker;

// A number that is drawn over time, such as the size of a heap. Each process has one value of each counter.
typedef uint32_t tickscope_counter;

// Maps the code from `offset` up to the next mapped offset to a line of the innermost function there.
typedef struct tickscope_line {
  uint32_t offset;
  uint32_t line;
} tickscope_line;

// The offsets from `start` up to, but not including, `end`, counted from the code's first byte.
typedef struct tickscope_offsets {
  uint32_t start;
  uint32_t end;
} tickscope_offsets;

// A function that is inlined at these offsets, and the line that calls it. Ranges can nest. Of two equal ranges, the
// first is the outer.
typedef struct tickscope_inlined {
  struct tickscope_offsets offsets;
  const char *name;
  const char *file;
  uint32_t call_line;
} tickscope_inlined;

// The frame of code that keeps no frame pointer, from the instruction at `offset` up to the next such offset. All
// numbers are in bytes, and the last three are multiples of 8.
typedef struct tickscope_frame_layout {
  uint32_t offset;
  // How far the code has lowered the stack pointer since its first instruction.
  uint32_t size;
  // How far below that first stack pointer the caller's `rbp` or `x29` is saved. Zero if it is still in its register.
  uint32_t frame_pointer_below;
  // The same for aarch64's `x30`. If `x29` is saved, it has to be just below that.
  uint32_t link_below;
} tickscope_frame_layout;

// The description of a piece of generated code. Its frames are walked by the frame pointer, unless it has `frames`. Only
// the name, address and length are required.
typedef struct tickscope_code_info {
  size_t size;
  const char *name;
  // The code's address. Only a code log that needs the bytes and was not given them reads the memory there, in a way
  // that cannot fault.
  uint64_t address;
  size_t length;
  // The compiler that made the code, such as "baseline".
  const char *tier;
  // The source file. Code and interpreted functions that have the same name, file and line count as one function.
  const char *file;
  uint32_t line;
  // The offset of the code's `push rbp` or `stp x29, x30`, if other instructions come first.
  uint32_t prologue_offset;
  // The machine code, which is `length` bytes.
  const uint8_t *bytes;
  const struct tickscope_line *lines;
  size_t line_count;
  const struct tickscope_inlined *inlined;
  size_t inlined_count;
  // The other ranges in which the code has no frame: all of a stub, or what lies between `pop rbp` and a tail call.
  // `ret` needs no range. In them the return address is at the top of the stack, or on aarch64 in `x30`.
  const struct tickscope_offsets *frameless;
  size_t frameless_count;
  // For code that keeps no frame pointer, one for the instruction after each that moves the stack pointer. Before the
  // first, the frame is empty.
  const struct tickscope_frame_layout *frames;
  size_t frame_count;
} tickscope_code_info;

// A piece of generated code that samples are charged to.
typedef struct tickscope_code {
  uint64_t id;
} tickscope_code;

// Memory from which a runtime allocates code.
typedef struct tickscope_code_heap {
  uint64_t id;
} tickscope_code_heap;

// A running code log or callback, which is told of all generated code. It needs no session.
typedef struct tickscope_observer {
  uint64_t id;
} tickscope_observer;

// A change to a piece of generated code. The event is valid only during the call. Texts are empty where there is none.
typedef struct tickscope_code_event {
  size_t size;
  // A `TICKSCOPE_CODE_EVENT_` constant.
  uint32_t what;
  uint32_t line;
  // The code's id, which stays the same when the code moves.
  uint64_t id;
  uint64_t time_ns;
  uint64_t address;
  size_t length;
  // The address that the code came from, for a move.
  uint64_t old_address;
  const char *name;
  const char *tier;
  const char *file;
  // The machine code, or null if the runtime did not give it.
  const uint8_t *bytes;
} tickscope_code_event;

// A function that an interpreter runs. A number that is not a function shows as `[unnamed]`.
typedef uint32_t tickscope_function;

// A shadow stack that is set aside, for a coroutine that is not running.
typedef struct tickscope_shadow_stack {
  uint64_t id;
} tickscope_shadow_stack;

// One frame of an interpreter, as a walker gives it.
typedef struct tickscope_interpreter_frame {
  tickscope_function function;
  // The line that is running. Zero stands for the function's first line.
  uint32_t line;
  // The frame's position, as for `tickscope_shadow_stack_push`. Zero stands for the position given to
  // `tickscope_set_walker`.
  uint64_t position;
} tickscope_interpreter_frame;

// A callback that gives an interpreter's next frame, innermost first, or returns false if there is none. `*cursor` is
// zero for the first frame, and otherwise as the callback left it. The callback runs while the interpreter's thread is
// stopped at any instruction: in a signal handler, or on Windows on another thread. So it may not lock, allocate or
// use thread-local storage. Reach everything through `data`.
typedef bool (*tickscope_walker)(void *data, size_t *cursor, struct tickscope_interpreter_frame *frame);

// The registers of a simulated processor. Keep them up to date through a volatile pointer. Its words are 64 bits,
// and its frame pointer points at the caller's, with the return address after that. A zero in either ends the stack.
typedef struct tickscope_simulator {
  size_t size;
  uint64_t pc;
  uint64_t sp;
  uint64_t fp;
  // The return address in frameless code, or zero if that is at the top of the stack.
  uint64_t link;
  // The stack's bounds, in simulated addresses. Samples read only here, and a wrong address does no harm.
  uint64_t stack_start;
  uint64_t stack_end;
  // The host's address of `stack_start`.
  const void *memory;
} tickscope_simulator;

// A kind of object, or a pool's name for its blocks. A number that is not a class shows as `[unnamed]`.
typedef uint32_t tickscope_class;

// Memory that a runtime or a pool hands out itself. Addresses are never read, and two heaps can use the same ones.
// A heap that is zero or has been destroyed ignores what it is told.
typedef struct tickscope_heap {
  uint64_t id;
} tickscope_heap;

// The bytes until the next sample, for a runtime that folds them into its bump pointer's limit. Keep one with each
// bump pointer, set to zeros at first. In the slow path call `passed`, then `allocated`, and make the new limit from
// `room`.
typedef struct tickscope_countdown {
  uint64_t opaque[6];
} tickscope_countdown;

// An address, or an interpreter's function and line. `tickscope_symbolize` reads it.
typedef uint64_t tickscope_frame;

// A sample on demand. Set the first three fields, and the others are filled in.
typedef struct tickscope_stack {
  size_t size;
  // The caller's buffer of `capacity` frames. Only the first `depth` are written, leaf first.
  tickscope_frame *frames;
  size_t capacity;
  size_t depth;
  uint64_t time_ns;
  struct tickscope_isolate isolate;
  tickscope_state state;
  // Whether the stack reaches the thread's first frame.
  bool is_whole;
  // Whether the stack was cut short because `frames` was full.
  bool is_truncated;
  uint8_t reserved[2];
} tickscope_stack;

typedef struct tickscope_listen_options {
  size_t size;
  // `HOST:PORT`, or a port alone for loopback. The default is a free port on loopback.
  const char *address;
  // The token that clients need, or a file that holds it. The default is a random one.
  const char *token;
  const char *token_file;
  // Further host names to answer to. `localhost` and addresses always work.
  const char *const *hosts;
  size_t host_count;
  uint64_t flags;
} tickscope_listen_options;

typedef struct tickscope_server {
  uint64_t id;
} tickscope_server;

// The answer to a request. It is valid only during the visit.
typedef struct tickscope_response {
  size_t size;
  uint32_t status;
  // The headers. `Content-Length` is not among them.
  const struct tickscope_label *headers;
  size_t header_count;
  const uint8_t *body;
  size_t body_length;
} tickscope_response;

typedef void (*tickscope_visit_response)(void *data, const struct tickscope_response *response);

typedef struct tickscope_push_options {
  size_t size;
  // The URL of a Pyroscope server, and the service's name there. Both are required.
  const char *url;
  const char *service;
  const struct tickscope_label *labels;
  size_t label_count;
  // How long each profile covers. The default is ten seconds.
  uint64_t interval_ns;
  // The credentials, if any: either `user` and `password`, or `bearer_token`.
  const char *user;
  const char *password;
  const char *bearer_token;
  const struct tickscope_label *headers;
  size_t header_count;
  // A PEM file of certificates to trust in place of the system's.
  const char *ca_file;
} tickscope_push_options;

typedef struct tickscope_pusher {
  uint64_t id;
} tickscope_pusher;

// Counts of what has become of a pusher's profiles. Set `size` before the call.
typedef struct tickscope_push_counts {
  size_t size;
  uint64_t sent;
  uint64_t dropped;
  uint64_t waiting;
  uint64_t retries;
} tickscope_push_counts;

#define TICKSCOPE_OK 0

// A pointer is null, a struct's size is wrong, or a value is out of range.
#define TICKSCOPE_INVALID_ARGUMENT 1

// A handle is zero, has been freed, or was never given out.
#define TICKSCOPE_STALE_HANDLE 2

// The operating system refused something that sampling needs.
#define TICKSCOPE_REFUSED 3

// A file or a write callback failed.
#define TICKSCOPE_IO 4

// A file is not a recording, or was written by a later version.
#define TICKSCOPE_NOT_A_RECORDING 5

// The session belongs to the process that this one was forked from.
#define TICKSCOPE_FORKED 6

// The thread to be sampled has ended.
#define TICKSCOPE_THREAD_GONE 7

// The thread to be sampled blocks the sampling signal.
#define TICKSCOPE_SIGNAL_BLOCKED 8

// The thread to be sampled did not answer in time.
#define TICKSCOPE_TIMED_OUT 9

// Too many samples are being taken in signal handlers at once.
#define TICKSCOPE_BUSY 10

// Tickscope itself has a fault.
#define TICKSCOPE_INTERNAL 11

// The feature is missing on this platform, or from this build of the library.
#define TICKSCOPE_UNSUPPORTED 12

#define TICKSCOPE_STATE_NONE 0

#define TICKSCOPE_STATE_RUNNING 1

#define TICKSCOPE_STATE_COMPILING 2

#define TICKSCOPE_STATE_COLLECTING_GARBAGE 3

#define TICKSCOPE_STATE_IDLE 4

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Returns the message of this thread's last failure. It is never null, and is valid until the thread's next failure.
// The functions that a signal handler may call do not change the message.
const char *tickscope_last_error(void);

// Returns a few words that describe a status, and never null. A signal handler may call this.
const char *tickscope_status_text(tickscope_status status);

// Returns the library's version, in the form of `TICKSCOPE_VERSION`. A signal handler may call this.
uint32_t tickscope_version(void);

// Starts sampling every thread of the process. `options` can be null. Sessions can overlap.
tickscope_status tickscope_session_start(const struct tickscope_options *options,
                                         struct tickscope_session *out);

// Starts a session if `TICKSCOPE_DIR` or `TICKSCOPE_PROFILE=1` is set. Otherwise the handle's id is zero.
tickscope_status tickscope_session_start_from_env(struct tickscope_session *out);

// Stops recording anything but frees, until the session is resumed.
tickscope_status tickscope_session_pause(struct tickscope_session session);

// Records again. One call undoes any number of pauses.
tickscope_status tickscope_session_resume(struct tickscope_session session);

// Forgets what the session has kept so far, except for allocations that are still live. Sampling goes on.
tickscope_status tickscope_session_clear(struct tickscope_session session);

// Makes a profile of what the session has kept so far. Sampling goes on.
tickscope_status tickscope_session_snapshot(struct tickscope_session session, struct tickscope_profile *out);

// Makes a profile of only the sampled allocations that are live now.
tickscope_status tickscope_session_live_heap(struct tickscope_session session, struct tickscope_profile *out);

// Ends and frees the session, and gives its profile unless `out` is null.
tickscope_status tickscope_session_stop(struct tickscope_session session, struct tickscope_profile *out);

// Starts sampling the calling thread at once. A session finds a new thread within about 20 ms by itself.
void tickscope_register_thread(void);

// Opens a recording.
tickscope_status tickscope_profile_open(const char *file, struct tickscope_profile *out);

// Writes the profile as a recording that only its owner can read. On Windows the file has its folder's rights.
tickscope_status tickscope_profile_save(struct tickscope_profile profile,
                                        const char *file);

// Writes the profile through `write`, in a `TICKSCOPE_FORMAT_` format and measuring a `TICKSCOPE_METRIC_` metric.
tickscope_status tickscope_profile_export(struct tickscope_profile profile,
                                          uint32_t format,
                                          uint32_t metric,
                                          tickscope_write write,
                                          void *stream);

// Writes a few lines on the profile's quality.
tickscope_status tickscope_profile_summary(struct tickscope_profile profile,
                                           tickscope_write write,
                                           void *stream);

// Makes a profile of only what happened in one isolate, which may have shut down.
tickscope_status tickscope_profile_isolate(struct tickscope_profile profile,
                                           struct tickscope_isolate isolate,
                                           struct tickscope_profile *out);

// Makes a profile of only what happened from `from_ns` up to, but not including, `until_ns`.
tickscope_status tickscope_profile_between(struct tickscope_profile profile,
                                           uint64_t from_ns,
                                           uint64_t until_ns,
                                           struct tickscope_profile *out);

// Gives the number of samples of time. Allocations are not counted.
tickscope_status tickscope_profile_sample_count(struct tickscope_profile profile, uint64_t *out);

// Gives the number of samples that newer ones have pushed out of the session's windows.
tickscope_status tickscope_profile_overwritten(struct tickscope_profile profile, uint64_t *out);

// Visits the samples of time, oldest first.
tickscope_status tickscope_profile_for_each_sample(struct tickscope_profile profile,
                                                   void (*visit)(void *data,
                                                                 const struct tickscope_sample *sample),
                                                   void *data);

// Visits the sampled allocations, oldest first. Each comes with a sample that has its thread, tags and frames.
tickscope_status tickscope_profile_for_each_allocation(struct tickscope_profile profile,
                                                       void (*visit)(void *data,
                                                                     const struct tickscope_sample *sample,
                                                                     const struct tickscope_allocation *allocation),
                                                       void *data);

// Visits each event of a thread entering or leaving an isolate, oldest first.
tickscope_status tickscope_profile_for_each_isolate_event(struct tickscope_profile profile,
                                                          void (*visit)(void *data,
                                                                        const struct tickscope_isolate_event *event),
                                                          void *data);

tickscope_status tickscope_profile_free(struct tickscope_profile profile);

// Makes an isolate. Names need not be unique.
tickscope_status tickscope_isolate_new(const char *name, struct tickscope_isolate *out);

// Enters the isolate on this thread. Calls can nest, and any number of threads can be inside at once.
tickscope_status tickscope_isolate_enter(struct tickscope_isolate isolate);

// Leaves the isolate, which has to be the one that this thread entered last. The thread returns to the isolate that it
// was in before.
tickscope_status tickscope_isolate_leave(struct tickscope_isolate isolate);

// Shuts the isolate down, once every thread has left it. If a session has a directory, the isolate's profile is then
// written there.
tickscope_status tickscope_isolate_shutdown(struct tickscope_isolate isolate);

// Makes a state of the runtime's own, which is never freed. The same name gives the same state.
tickscope_status tickscope_state_new(const char *name, tickscope_state *out);

// Sets this thread's state, and returns its earlier state. A number that is not a state shows as `[unnamed]`.
// A signal handler may call this after `tickscope_prepare`.
tickscope_state tickscope_state_set(tickscope_state state);

// Makes a set of labels. If two labels have the same key, the later one counts.
tickscope_status tickscope_labels_new(const struct tickscope_label *labels,
                                      size_t count,
                                      struct tickscope_labels *out);

// Replaces this thread's labels with these. A handle whose id is zero stands for no labels.
tickscope_status tickscope_labels_set(struct tickscope_labels labels);

// Frees the handle. Threads that have set these labels keep them.
tickscope_status tickscope_labels_free(struct tickscope_labels labels);

// Makes a marker, which is never freed. The same name gives the same marker.
tickscope_status tickscope_marker_new(const char *name, tickscope_marker *out);

// Begins a span, and returns the `start` for `tickscope_span_end`. One that begins while nothing is being recorded is
// left out.
uint64_t tickscope_span_begin(void);

// Records a span on this thread, from `start` until now.
void tickscope_span_end(tickscope_marker marker, uint64_t start);

// Records that the event has happened on this thread just now.
void tickscope_instant(tickscope_marker marker);

// Makes a counter, which is never freed. The same name gives the same counter.
tickscope_status tickscope_counter_new(const char *name, tickscope_counter *out);

// Records the counter's value from now on.
void tickscope_counter_set(tickscope_counter counter, int64_t value);

// Registers generated code. Call this before the code runs. Any code that it overlaps is retired, though that code's
// handle still has to be freed with `tickscope_code_retire`. If `out` is null, the code stays until other code is
// registered over it.
tickscope_status tickscope_code_register(const struct tickscope_code_info *info,
                                         struct tickscope_code *out);

// Reports that the code has moved. Call this before the code runs at its new address. Any code that it now overlaps is
// retired.
tickscope_status tickscope_code_move(struct tickscope_code code,
                                     uint64_t address);

// Retires the code and frees the handle. Earlier samples keep its name.
tickscope_status tickscope_code_retire(struct tickscope_code code);

// Declares a code heap. From now on, an address in this range that no code claims shows as collected.
tickscope_status tickscope_code_heap_declare(uint64_t address,
                                             size_t length,
                                             struct tickscope_code_heap *out);

// Withdraws the declaration, and frees the handle.
tickscope_status tickscope_code_heap_free(struct tickscope_code_heap heap);

// Starts a `TICKSCOPE_CODE_LOG_` log. `file` can be null, for the log's usual file. If `out` is null, the log goes on
// until the process exits.
tickscope_status tickscope_code_log_start(uint32_t log,
                                          const char *file,
                                          struct tickscope_observer *out);

// Redirects the code logs that start from now on to these callbacks, which any thread can call. `open` is given `data`
// and a path, and returns the stream that `write` and `close` are given, or null if it fails. Each record is one
// write. `close` can be null.
tickscope_status tickscope_set_code_log_output(void *(*open)(void *data, const char *path),
                                               tickscope_write write,
                                               void (*close)(void *stream),
                                               void *data);

// Starts an observer. `tell` is called at once for the code that is already there, and then for each change, one call
// at a time. It must not register, move or retire code, nor start or stop an observer. If `out` is null, the observer
// runs until the process exits.
tickscope_status tickscope_observer_start(void (*tell)(void *data, const struct tickscope_code_event *event),
                                          void *data,
                                          struct tickscope_observer *out);

// Finishes a log, or stops an observer, and frees the handle.
tickscope_status tickscope_observer_stop(struct tickscope_observer observer);

// Makes a function, which lasts until it is retired. The same arguments give the same function. `file` can be null.
tickscope_status tickscope_function_new(const char *name,
                                        const char *file,
                                        uint32_t line,
                                        tickscope_function *out);

// Undoes one call of `tickscope_function_new`, when the function has no frame left. Once every such call has been
// undone, its memory is freed. Samples that were taken by then keep its name.
void tickscope_function_retire(tickscope_function function);

// For `TICKSCOPE_HERE`. It returns `position`, and takes note of the instruction at which that was taken.
void *tickscope_position_at(void *position, const void *instruction);

// Pushes a frame on this thread's shadow stack, and returns the depth before the push. The frame is shown as the
// callee of the machine function that `position` is in: usually `TICKSCOPE_HERE`. The position is never read.
size_t tickscope_shadow_stack_push(tickscope_function function,
                                   const void *position);

// Pops a frame, if there is one.
void tickscope_shadow_stack_pop(void);

// Pops frames down to a depth, as after a `longjmp`.
void tickscope_shadow_stack_truncate(size_t depth);

// Returns the number of frames on this thread's shadow stack.
size_t tickscope_shadow_stack_depth(void);

// Sets the line of the innermost frame, if there is one.
void tickscope_shadow_stack_set_line(uint32_t line);

// Makes an empty shadow stack, to swap with a thread's.
tickscope_status tickscope_shadow_stack_new(struct tickscope_shadow_stack *out);

// Exchanges the frames of `stack` with those of this thread's shadow stack.
tickscope_status tickscope_shadow_stack_swap(struct tickscope_shadow_stack stack);

tickscope_status tickscope_shadow_stack_free(struct tickscope_shadow_stack stack);

// Makes `next` this thread's walker, or with null removes it. The shadow stack is shown as well.
void tickscope_set_walker(tickscope_walker next, void *data, const void *position);

// Declares the stack that this thread is about to switch to, all of which has to be readable while the thread is on
// it. A length of zero says that the thread is going back to its own stack. A signal handler may call this after
// `tickscope_prepare`.
void tickscope_set_stack(const void *start,
                         size_t length);

// Makes this thread's samples use these registers in place of the host's, until this is called with null.
tickscope_status tickscope_set_simulator(struct tickscope_simulator *simulator);

// Makes a class, which is never freed. The same name gives the same class.
tickscope_status tickscope_class_new(const char *name, tickscope_class *out);

// Starts or stops tracing a class. While a class is traced, a session that samples allocations records every object of
// it. Up to 256 classes can be traced at once.
tickscope_status tickscope_class_set_traced(tickscope_class object_class,
                                            bool traced);

// Makes an empty heap.
tickscope_status tickscope_heap_new(struct tickscope_heap *out);

// Frees all the heap's objects, and the handle.
tickscope_status tickscope_heap_destroy(struct tickscope_heap heap);

// Reports an allocation. Its stack begins at the caller, less `skip` machine frames. This function and the next three
// take no lock and allocate nothing, and a signal handler may call them.
void tickscope_heap_allocated(struct tickscope_heap heap,
                              uint64_t address,
                              size_t size,
                              tickscope_class object_class,
                              size_t skip);

// Reports that an object is gone. Call this before the address is used again.
void tickscope_heap_freed(struct tickscope_heap heap, uint64_t address);

// Reports that all the objects that begin in the range are gone, as when an arena is reset.
void tickscope_heap_freed_range(struct tickscope_heap heap, uint64_t address, size_t length);

// Reports that an object has moved. Any object that began at `to` is gone.
void tickscope_heap_moved(struct tickscope_heap heap, uint64_t from, uint64_t to);

// Reports a whole collection at once. `survives` is called only for the few objects that are sampled. It returns false
// for a dead object, and changes `*address` for one that has moved. No other thread may move or free this heap's
// objects meanwhile.
tickscope_status tickscope_heap_sweep(struct tickscope_heap heap,
                                      bool (*survives)(void *data, uint64_t *address),
                                      void *data);

// Returns how many bytes the runtime can allocate without reporting them. The room is zero while any class is traced.
size_t tickscope_countdown_room(struct tickscope_countdown *countdown);

// Counts the bytes that were allocated within the last room.
void tickscope_countdown_passed(struct tickscope_countdown *countdown, size_t bytes);

// Works like `tickscope_heap_allocated`, for the object that did not fit in the room.
void tickscope_countdown_allocated(struct tickscope_countdown *countdown,
                                   struct tickscope_heap heap,
                                   uint64_t address,
                                   size_t size,
                                   tickscope_class object_class,
                                   size_t skip);

// Prepares the process for calls from signal handlers. Calls from outside a handler never need this.
void tickscope_prepare(void);

// Samples this thread from the caller up, leaving out the first `skip` machine frames. The call allocates nothing, and
// needs up to 24 KiB of stack. A signal handler may call this after `tickscope_prepare`.
tickscope_status tickscope_sample_this_thread(size_t skip,
                                              struct tickscope_stack *stack);

// Samples the code that a signal interrupted, from the third argument of an `SA_SIGINFO` handler that is running on
// this thread. The walk runs on a stack of its own. On Windows, pass an exception's `ContextRecord`, and allow 24 KiB
// of stack. Call `tickscope_prepare` beforehand.
tickscope_status tickscope_sample_context(const void *context,
                                          struct tickscope_stack *stack);

// Reads the clock that all times are on: `CLOCK_MONOTONIC`, or on Windows `QueryPerformanceCounter`. A signal handler
// may call this.
uint64_t tickscope_now_ns(void);

// Returns the calling thread's number, as `gettid` or `GetCurrentThreadId` gives it. A signal handler may call this.
uint64_t tickscope_thread_id(void);

// Samples any thread of this process, by sending it the sampling signal and waiting for its answer. The signal is
// `SIGURG`, or `SIGWINCH` if the process has Go's runtime. A system call that the thread is in can fail with `EINTR`.
// On Windows the thread is suspended instead: no call fails, and there is no timeout.
tickscope_status tickscope_sample_thread(uint64_t thread,
                                         uint64_t timeout_ns,
                                         struct tickscope_stack *stack);

// Visits the names of a sample's frames, leaf first, including those of inlined functions. Generated code is named
// as it was at the sample's time. Symbols are read at first use, and kept.
tickscope_status tickscope_symbolize(const struct tickscope_stack *stack,
                                     void (*visit)(void *data, const struct tickscope_symbol *symbol),
                                     void *data);

// Serves the viewer, the JSON routes and `/debug/pprof` on threads of its own. `options` can be null.
// This needs a library that was built with the feature `serve`.
tickscope_status tickscope_session_listen(struct tickscope_session session,
                                          const struct tickscope_listen_options *options,
                                          struct tickscope_server *out);

// Gives the viewer's URL, which includes the token if the token is a random one. The text is valid until the server is
// stopped.
tickscope_status tickscope_server_url(struct tickscope_server server,
                                      const char **out);

// Stops the server, and frees the handle.
tickscope_status tickscope_server_stop(struct tickscope_server server);

// Answers a request that the host's own server has accepted. `target` is the path below where the routes are mounted,
// with its query. The call blocks until the profile is made, and any number of threads can make it at once.
tickscope_status tickscope_session_respond(struct tickscope_session session,
                                           const char *method,
                                           const char *target,
                                           tickscope_visit_response visit,
                                           void *data);

// Lets the viewer show source files that are in `folder`, and also count files with `suffix` as source files. Either
// can be null.
tickscope_status tickscope_session_allow_source(struct tickscope_session session,
                                                const char *folder,
                                                const char *suffix);

// Pushes everything that is sampled from now on to Pyroscope. This needs a library that was built with the feature
// `push`.
tickscope_status tickscope_session_push(struct tickscope_session session,
                                        const struct tickscope_push_options *options,
                                        struct tickscope_pusher *out);

// Gives the pusher's counts so far.
tickscope_status tickscope_pusher_counts(struct tickscope_pusher pusher, struct tickscope_push_counts *out);

// Sends the last, shorter interval, gives the server three seconds to take the queued profiles, and frees the pusher.
// `out` gets the final counts, and can be null.
tickscope_status tickscope_pusher_stop(struct tickscope_pusher pusher,
                                       struct tickscope_push_counts *out);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus
