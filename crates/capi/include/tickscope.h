// Tickscope: a sampling profiler to embed in a language runtime. SPDX-License-Identifier: MIT OR Apache-2.0
// Generated from crates/capi. To bring it up to date: UPDATE_HEADER=1 cargo test -p tickscope-capi header
//
// - A function that can fail returns TICKSCOPE_OK or another status, and tickscope_last_error says what to do.
// - A handle is a small value. One that is zero, freed or made up gives TICKSCOPE_STALE_HANDLE and does no harm.
// - Zero a struct and set its `size` to its sizeof. Later versions only add fields, and zero asks for the default.
// - Later versions can add statuses, kinds and events. Times are on the clock of tickscope_now_ns.
// - Texts are UTF-8 and end with a zero. Invalid bytes become U+FFFD. Texts and tables are copied.
// - Any thread may call anything. A signal handler may call only what says so.
// - A callback has to return: it may not throw or longjmp.

#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// A position in the calling function's frame, for tickscope_shadow_stack_push. The address of any of its locals will do too.
#if defined(_MSC_VER) && !defined(__clang__)
#include <intrin.h>
#define TICKSCOPE_HERE _AddressOfReturnAddress()
#else
#define TICKSCOPE_HERE __builtin_frame_address(0)
#endif

// Or this into a state in which guest frames cannot be trusted. Its samples keep their time and tags, and have none.
#define TICKSCOPE_STATE_UNSAFE_TO_WALK 0x80000000u

// The header's version: the major number times a million, plus the minor times a thousand, plus the patch.
#define TICKSCOPE_VERSION 1000

#define TICKSCOPE_CLOCK_CPU 0

// All of each thread's time. It uses the interrupter.
#define TICKSCOPE_CLOCK_WALL 1

#define TICKSCOPE_ENGINE_AUTO 0

#define TICKSCOPE_ENGINE_PERF 1

#define TICKSCOPE_ENGINE_CPU_TIMER 2

// Any rate without perf, but system calls can fail with EINTR. It is the only engine on Windows, where none does.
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

// The time that was sampled, or failing that the bytes.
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

// Generated or interpreted.
#define TICKSCOPE_CODE_KIND_GUEST 2

// Generated, and since retired.
#define TICKSCOPE_CODE_KIND_COLLECTED 3

// Answer every user of the machine. It is refused unless the address is loopback.
#define TICKSCOPE_LISTEN_NO_TOKEN 1

// Later versions can add more.
typedef int32_t tickscope_status;

// Writes all the bytes, or returns false.
typedef bool (*tickscope_write)(void *stream, const uint8_t *bytes, size_t length);

typedef struct tickscope_options {
  size_t size;
  // Samples per second of each thread's time, up to 10,000. The default is 1,000.
  uint32_t rate;
  // The most frames in a stack, up to 65,536. The default is 1,024.
  uint32_t depth;
  uint32_t clock;
  uint32_t engine;
  uint64_t flags;
  // Keep only the newest so many samples. The default is to keep all.
  size_t window;
  // Write each isolate's profile here when it shuts down, and the whole when the session ends.
  const char *directory;
  // Or write them through these, which any thread can call. `open` is given `data` and a file name, and returns
  // what `write` and `close` are given, or null if it fails. `close` can be null.
  void *(*open)(void *data, const char *name);
  tickscope_write write;
  void (*close)(void *stream);
  void *data;
  // Sample the allocations that are reported to heaps, one in this many bytes on average. 1 records them all.
  uint64_t heap_interval;
  // How many sampled allocations can be live at once. The default is enough for 128 GiB, or 16 million.
  uint32_t heap_blocks;
  // Of the profiles that are written at shutdown.
  uint32_t format;
} tickscope_options;

typedef struct tickscope_session {
  uint64_t id;
} tickscope_session;

typedef struct tickscope_profile {
  uint64_t id;
} tickscope_profile;

// A VM instance, a tenant, an actor: whatever the runtime wants a profile of.
typedef struct tickscope_isolate {
  uint64_t id;
} tickscope_isolate;

typedef struct tickscope_label {
  const char *key;
  const char *value;
} tickscope_label;

// It is valid only during the visit. Texts are empty, and numbers zero, where they are not known.
typedef struct tickscope_symbol {
  size_t size;
  const char *name;
  const char *tier;
  const char *module;
  const char *file;
  uint64_t address;
  uint32_t line;
  uint32_t kind;
  // It is inlined into the next.
  bool is_inlined;
  uint8_t reserved[7];
} tickscope_symbol;

// It is valid only during the visit. Texts are empty where there is none.
typedef struct tickscope_sample {
  size_t size;
  uint64_t time_ns;
  uint64_t cpu_ns;
  uint64_t wall_ns;
  // It is 1, except for a thread that slept through several samples.
  uint64_t count;
  uint64_t thread;
  const char *thread_name;
  struct tickscope_isolate isolate;
  const char *isolate_name;
  const char *state;
  const struct tickscope_label *labels;
  size_t label_count;
  // Leaf first.
  const struct tickscope_symbol *const *frames;
  size_t frame_count;
  bool is_whole;
  uint8_t reserved[7];
} tickscope_sample;

// It is valid only during the visit.
typedef struct tickscope_allocation {
  size_t size;
  // The bytes that were asked for.
  uint64_t object_size;
  // What it stands for, itself included.
  uint64_t bytes;
  uint64_t objects;
  const char *class_name;
  // Zero if it was still live at the profile's end.
  uint64_t freed_ns;
} tickscope_allocation;

// A thread entered or left an isolate. It is valid only during the visit.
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

// From `offset` up to the next, the code is for this line of the innermost function there.
typedef struct tickscope_line {
  uint32_t offset;
  uint32_t line;
} tickscope_line;

typedef struct tickscope_offsets {
  uint32_t start;
  uint32_t end;
} tickscope_offsets;

// Ranges can nest. Of two equal ones, the first is the outer.
typedef struct tickscope_inlined {
  struct tickscope_offsets offsets;
  const char *name;
  const char *file;
  uint32_t call_line;
} tickscope_inlined;

// Frames are walked by the frame pointer. Only the name, address and length are required.
typedef struct tickscope_code_info {
  size_t size;
  const char *name;
  // The memory there is read only by a code log that needs the bytes and was not given them, and never faults.
  uint64_t address;
  size_t length;
  // The compiler that made it, such as "baseline".
  const char *tier;
  // Code and interpreted functions of one name and file are one function.
  const char *file;
  uint32_t line;
  // Where its `push rbp` or `stp x29, x30` is, if other instructions come first.
  uint32_t prologue_offset;
  // Its machine code: `length` bytes.
  const uint8_t *bytes;
  const struct tickscope_line *lines;
  size_t line_count;
  const struct tickscope_inlined *inlined;
  size_t inlined_count;
  // Where else it has no frame: all of a stub, or between `pop rbp` and a tail call. `ret` needs no entry.
  // Its return address is then at the top of the stack, or on aarch64 in `x30`.
  const struct tickscope_offsets *frameless;
  size_t frameless_count;
} tickscope_code_info;

typedef struct tickscope_code {
  uint64_t id;
} tickscope_code;

typedef struct tickscope_code_heap {
  uint64_t id;
} tickscope_code_heap;

// Something that is told of all generated code. It needs no session.
typedef struct tickscope_observer {
  uint64_t id;
} tickscope_observer;

// It is valid only during the call. Texts are empty where there is none.
typedef struct tickscope_code_event {
  size_t size;
  uint32_t what;
  uint32_t line;
  // It stays the same when the code moves.
  uint64_t id;
  uint64_t time_ns;
  uint64_t address;
  size_t length;
  // For a move.
  uint64_t old_address;
  const char *name;
  const char *tier;
  const char *file;
  // Null if they were not given.
  const uint8_t *bytes;
} tickscope_code_event;

// A function that an interpreter runs. A number that is none shows as `[unnamed]`.
typedef uint32_t tickscope_function;

// A shadow stack that is set aside, for a coroutine that is not running.
typedef struct tickscope_shadow_stack {
  uint64_t id;
} tickscope_shadow_stack;

typedef struct tickscope_interpreter_frame {
  tickscope_function function;
  // Zero stands for the function's first.
  uint32_t line;
  // As for `tickscope_shadow_stack_push`. Zero stands for the one given to `tickscope_set_walker`.
  uint64_t position;
} tickscope_interpreter_frame;

// Gives an interpreter's next frame, innermost first, or returns false. `*cursor` is zero for the first, and otherwise
// as it was left. It runs while the interpreter's thread is stopped at any instruction: in a signal handler, or on
// Windows on another thread. So it may not lock, allocate or use thread-local storage. Reach everything through `data`.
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
  // In simulated addresses. Samples read only here, and a wrong address does no harm.
  uint64_t stack_start;
  uint64_t stack_end;
  // Where `stack_start` really is.
  const void *memory;
} tickscope_simulator;

// A kind of object, or a pool's name for its blocks. A number that is none shows as `[unnamed]`.
typedef uint32_t tickscope_class;

// Memory that a runtime or a pool hands out itself. Addresses are never read, and two heaps can use the same ones.
// A heap that is zero or has been destroyed ignores what it is told.
typedef struct tickscope_heap {
  uint64_t id;
} tickscope_heap;

// The bytes until the next sample, for a runtime that folds them into its bump pointer's limit. Keep one with each bump
// pointer, set to zeros at first. In the slow path call `passed`, then `allocated`, and make the new limit from `room`.
typedef struct tickscope_countdown {
  uint64_t opaque[6];
} tickscope_countdown;

// An address, or an interpreter's function and line. `tickscope_symbolize` reads it.
typedef uint64_t tickscope_frame;

// A sample on demand. Set the first three fields, and the others are filled in.
typedef struct tickscope_stack {
  size_t size;
  // Leaf first. Only the first `depth` are written.
  tickscope_frame *frames;
  size_t capacity;
  size_t depth;
  uint64_t time_ns;
  struct tickscope_isolate isolate;
  tickscope_state state;
  // It reaches the thread's first frame.
  bool is_whole;
  // It was cut because `frames` was full.
  bool is_truncated;
  uint8_t reserved[2];
} tickscope_stack;

typedef struct tickscope_listen_options {
  size_t size;
  // `HOST:PORT`, or a port alone for loopback. The default is any free port there.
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

// It is valid only during the visit.
typedef struct tickscope_response {
  size_t size;
  uint32_t status;
  // Without the length.
  const struct tickscope_label *headers;
  size_t header_count;
  const uint8_t *body;
  size_t body_length;
} tickscope_response;

typedef void (*tickscope_visit_response)(void *data, const struct tickscope_response *response);

typedef struct tickscope_push_options {
  size_t size;
  // A Pyroscope server's, and the service's name there. Both are required.
  const char *url;
  const char *service;
  const struct tickscope_label *labels;
  size_t label_count;
  // How long each profile covers. The default is ten seconds.
  uint64_t interval_ns;
  // Either these two, or a bearer token.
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

// Set `size` before the call.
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

#define TICKSCOPE_STALE_HANDLE 2

// The operating system refused something that sampling needs.
#define TICKSCOPE_REFUSED 3

// A file or a write callback failed.
#define TICKSCOPE_IO 4

#define TICKSCOPE_NOT_A_RECORDING 5

// The session belongs to the process that this one was forked from.
#define TICKSCOPE_FORKED 6

#define TICKSCOPE_THREAD_GONE 7

#define TICKSCOPE_SIGNAL_BLOCKED 8

#define TICKSCOPE_TIMED_OUT 9

// Too many samples are being taken in signal handlers at once.
#define TICKSCOPE_BUSY 10

// A fault in Tickscope.
#define TICKSCOPE_INTERNAL 11

// This platform, or this build of the library, does not have it.
#define TICKSCOPE_UNSUPPORTED 12

#define TICKSCOPE_STATE_NONE 0

#define TICKSCOPE_STATE_RUNNING 1

#define TICKSCOPE_STATE_COMPILING 2

#define TICKSCOPE_STATE_COLLECTING_GARBAGE 3

#define TICKSCOPE_STATE_IDLE 4

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The message of this thread's last failure, valid until its next. Never null.
// The functions that a signal handler may call leave it alone.
const char *tickscope_last_error(void);

// A few words for a status. Never null. A signal handler may call it.
const char *tickscope_status_text(tickscope_status status);

// The library's version, in the form of `TICKSCOPE_VERSION`. A signal handler may call it.
uint32_t tickscope_version(void);

// Starts sampling every thread of the process. `options` can be null. Sessions can overlap.
tickscope_status tickscope_session_start(const struct tickscope_options *options,
                                         struct tickscope_session *out);

// Starts a session if `TICKSCOPE_DIR` or `TICKSCOPE_PROFILE=1` is set. Otherwise the handle's id is zero.
tickscope_status tickscope_session_start_from_env(struct tickscope_session *out);

tickscope_status tickscope_session_pause(struct tickscope_session session);

tickscope_status tickscope_session_resume(struct tickscope_session session);

// Forgets what the session has kept so far, except for allocations that are still live. Sampling goes on.
tickscope_status tickscope_session_clear(struct tickscope_session session);

// What the session has kept so far. Sampling goes on.
tickscope_status tickscope_session_snapshot(struct tickscope_session session, struct tickscope_profile *out);

// Only the sampled allocations that are live now.
tickscope_status tickscope_session_live_heap(struct tickscope_session session, struct tickscope_profile *out);

// Ends and frees the session. `out` can be null.
tickscope_status tickscope_session_stop(struct tickscope_session session, struct tickscope_profile *out);

// Starts sampling the calling thread at once. A session finds a new thread within about 20 ms by itself.
void tickscope_register_thread(void);

tickscope_status tickscope_profile_open(const char *file, struct tickscope_profile *out);

// Writes a recording that only its owner can read, or on Windows with its folder's rights.
tickscope_status tickscope_profile_save(struct tickscope_profile profile, const char *file);

tickscope_status tickscope_profile_export(struct tickscope_profile profile,
                                          uint32_t format,
                                          uint32_t metric,
                                          tickscope_write write,
                                          void *stream);

// Writes a few lines on its quality.
tickscope_status tickscope_profile_summary(struct tickscope_profile profile,
                                           tickscope_write write,
                                           void *stream);

// Only what happened in one isolate, which may have shut down.
tickscope_status tickscope_profile_isolate(struct tickscope_profile profile,
                                           struct tickscope_isolate isolate,
                                           struct tickscope_profile *out);

// Only what happened from one time up to another.
tickscope_status tickscope_profile_between(struct tickscope_profile profile,
                                           uint64_t from_ns,
                                           uint64_t until_ns,
                                           struct tickscope_profile *out);

tickscope_status tickscope_profile_sample_count(struct tickscope_profile profile, uint64_t *out);

// How many samples newer ones have pushed out of the session's windows.
tickscope_status tickscope_profile_overwritten(struct tickscope_profile profile, uint64_t *out);

// Visits the samples in order of time.
tickscope_status tickscope_profile_for_each_sample(struct tickscope_profile profile,
                                                   void (*visit)(void *data,
                                                                 const struct tickscope_sample *sample),
                                                   void *data);

// Visits the sampled allocations in order of time, each with a sample that has its thread, tags and frames.
tickscope_status tickscope_profile_for_each_allocation(struct tickscope_profile profile,
                                                       void (*visit)(void *data,
                                                                     const struct tickscope_sample *sample,
                                                                     const struct tickscope_allocation *allocation),
                                                       void *data);

// Visits the entries to and exits from isolates, in order of time.
tickscope_status tickscope_profile_for_each_isolate_event(struct tickscope_profile profile,
                                                          void (*visit)(void *data,
                                                                        const struct tickscope_isolate_event *event),
                                                          void *data);

tickscope_status tickscope_profile_free(struct tickscope_profile profile);

tickscope_status tickscope_isolate_new(const char *name, struct tickscope_isolate *out);

// Enters it on this thread. Entries can nest, and any number of threads can be inside at once.
tickscope_status tickscope_isolate_enter(struct tickscope_isolate isolate);

// Leaves it, for the one that the thread was in before. It has to be the one that the thread entered last.
tickscope_status tickscope_isolate_leave(struct tickscope_isolate isolate);

// Shuts it down, once every thread has left it. If a session has a directory, that writes its profile.
tickscope_status tickscope_isolate_shutdown(struct tickscope_isolate isolate);

// A state of the runtime's own, which lasts for good. The same name gives the same state.
tickscope_status tickscope_state_new(const char *name, tickscope_state *out);

// Makes it this thread's, and returns the one before. A number that is no state shows as `[unnamed]`.
// A signal handler may call it after `tickscope_prepare`.
tickscope_state tickscope_state_set(tickscope_state state);

// Of two labels with one key, the later counts.
tickscope_status tickscope_labels_new(const struct tickscope_label *labels,
                                      size_t count,
                                      struct tickscope_labels *out);

// Makes them this thread's, in place of any others. A handle whose id is zero stands for no labels.
tickscope_status tickscope_labels_set(struct tickscope_labels labels);

// Threads that have them keep them.
tickscope_status tickscope_labels_free(struct tickscope_labels labels);

// Call it before the code runs. Any code that it overlaps is retired, though its handle still has to be.
// If `out` is null, the code stays until other code is registered over it.
tickscope_status tickscope_code_register(const struct tickscope_code_info *info, struct tickscope_code *out);

// Call it before the code runs at its new address. Code that it lands on is retired.
tickscope_status tickscope_code_move(struct tickscope_code code, uint64_t address);

// Retires the code and frees the handle. Earlier samples keep its name.
tickscope_status tickscope_code_retire(struct tickscope_code code);

// From now on, an address in this range that no code claims shows as collected.
tickscope_status tickscope_code_heap_declare(uint64_t address,
                                             size_t length,
                                             struct tickscope_code_heap *out);

tickscope_status tickscope_code_heap_free(struct tickscope_code_heap heap);

// `file` can be null, for the usual one. If `out` is null, the log goes on until the process exits.
tickscope_status tickscope_code_log_start(uint32_t log, const char *file, struct tickscope_observer *out);

// From now on code logs are written through these, which any thread can call. `open` is given `data` and a path, and
// returns what `write` and `close` are given, or null if it fails. Each record is one write. `close` can be null.
tickscope_status tickscope_set_code_log_output(void *(*open)(void *data, const char *path),
                                               tickscope_write write,
                                               void (*close)(void *stream),
                                               void *data);

// `tell` is called at once for the code that is already there, and then for each change, one call at a time. It must not
// register, move or retire code, nor start or stop an observer. `out` can be null.
tickscope_status tickscope_observer_start(void (*tell)(void *data, const struct tickscope_code_event *event),
                                          void *data,
                                          struct tickscope_observer *out);

// Finishes a log, or stops an observer, and frees the handle.
tickscope_status tickscope_observer_stop(struct tickscope_observer observer);

// It lasts for good, and the same arguments give the same function. `file` can be null.
tickscope_status tickscope_function_new(const char *name,
                                        const char *file,
                                        uint32_t line,
                                        tickscope_function *out);

// Pushes a frame on this thread's shadow stack, and returns the depth before. The frame is shown as the callee of the
// machine function that `position` is in: usually `TICKSCOPE_HERE`. The position is never read.
size_t tickscope_shadow_stack_push(tickscope_function function,
                                   const void *position);

// Pops a frame, if there is one.
void tickscope_shadow_stack_pop(void);

// Pops frames down to a depth, as after a `longjmp`.
void tickscope_shadow_stack_truncate(size_t depth);

size_t tickscope_shadow_stack_depth(void);

// Sets the line of the innermost frame, if there is one.
void tickscope_shadow_stack_set_line(uint32_t line);

tickscope_status tickscope_shadow_stack_new(struct tickscope_shadow_stack *out);

// Exchanges its frames with this thread's.
tickscope_status tickscope_shadow_stack_swap(struct tickscope_shadow_stack stack);

tickscope_status tickscope_shadow_stack_free(struct tickscope_shadow_stack stack);

// Makes `next` this thread's walker, or with null removes it. The shadow stack is shown as well.
void tickscope_set_walker(tickscope_walker next, void *data, const void *position);

// Declares the stack that this thread is about to switch to, all of which has to be readable while the thread is on it.
// A length of zero says that it is going back to its own. A signal handler may call it after `tickscope_prepare`.
void tickscope_set_stack(const void *start,
                         size_t length);

// Has this thread's samples use these registers in place of the host's, until it is called with null.
tickscope_status tickscope_set_simulator(struct tickscope_simulator *simulator);

// It lasts for good, and the same name gives the same class.
tickscope_status tickscope_class_new(const char *name, tickscope_class *out);

// While a class is traced, a session that samples allocations records every one of it. Up to 256 can be.
tickscope_status tickscope_class_set_traced(tickscope_class object_class, bool traced);

tickscope_status tickscope_heap_new(struct tickscope_heap *out);

// Frees all its objects, and the handle.
tickscope_status tickscope_heap_destroy(struct tickscope_heap heap);

// Reports an allocation. Its stack begins at the caller, less `skip` machine frames. This and the next three take no
// lock and allocate nothing, and a signal handler may call them.
void tickscope_heap_allocated(struct tickscope_heap heap,
                              uint64_t address,
                              size_t size,
                              tickscope_class object_class,
                              size_t skip);

// Call it before the address is used again.
void tickscope_heap_freed(struct tickscope_heap heap, uint64_t address);

// All the objects that begin in the range are gone, as when an arena is reset.
void tickscope_heap_freed_range(struct tickscope_heap heap, uint64_t address, size_t length);

// Any object that began at `to` is gone.
void tickscope_heap_moved(struct tickscope_heap heap, uint64_t from, uint64_t to);

// Reports a whole collection at once. `survives` is called only for the few objects that are sampled. It returns false
// for a dead one, and changes `*address` for one that has moved. No other thread may move or free them meanwhile.
tickscope_status tickscope_heap_sweep(struct tickscope_heap heap,
                                      bool (*survives)(void *data, uint64_t *address),
                                      void *data);

// How many bytes can be allocated without a call to us. It is zero while any class is traced.
size_t tickscope_countdown_room(struct tickscope_countdown *countdown);

// Counts the bytes that were allocated within the last room.
void tickscope_countdown_passed(struct tickscope_countdown *countdown, size_t bytes);

// Like `tickscope_heap_allocated`, for the object that did not fit in the room.
void tickscope_countdown_allocated(struct tickscope_countdown *countdown,
                                   struct tickscope_heap heap,
                                   uint64_t address,
                                   size_t size,
                                   tickscope_class object_class,
                                   size_t skip);

// Makes the process ready for calls from signal handlers. Outside handlers it is never needed.
void tickscope_prepare(void);

// Samples this thread from the caller up, leaving out the first `skip` machine frames. It allocates nothing, and needs
// up to 24 KiB of stack. A signal handler may call it after `tickscope_prepare`.
tickscope_status tickscope_sample_this_thread(size_t skip,
                                              struct tickscope_stack *stack);

// Samples the code that a signal interrupted, from the third argument of an `SA_SIGINFO` handler that is running on this
// thread. It runs on a stack of its own. On Windows give it an exception's `ContextRecord`, and 24 KiB of stack.
// Call `tickscope_prepare` beforehand.
tickscope_status tickscope_sample_context(const void *context,
                                          struct tickscope_stack *stack);

// The clock of every time: `CLOCK_MONOTONIC`, or on Windows `QueryPerformanceCounter`. A signal handler may call it.
uint64_t tickscope_now_ns(void);

// The calling thread's number, which is that of `gettid` or `GetCurrentThreadId`. A signal handler may call it.
uint64_t tickscope_thread_id(void);

// Samples any thread of this process, by sending it `SIGURG` and waiting. A system call that it is in can fail with `EINTR`.
// On Windows the thread is suspended instead: no call fails, and there is no timeout.
tickscope_status tickscope_sample_thread(uint64_t thread,
                                         uint64_t timeout_ns,
                                         struct tickscope_stack *stack);

// Visits the names of a sample's frames, leaf first, with those of inlined functions among them. Generated code is named
// as it was at the sample's time. Symbols are read at first use, and kept.
tickscope_status tickscope_symbolize(const struct tickscope_stack *stack,
                                     void (*visit)(void *data, const struct tickscope_symbol *symbol),
                                     void *data);

// Serves the viewer, the JSON routes and `/debug/pprof` on threads of its own. `options` can be null.
// It needs a library that was built with the feature `serve`.
tickscope_status tickscope_session_listen(struct tickscope_session session,
                                          const struct tickscope_listen_options *options,
                                          struct tickscope_server *out);

// The viewer's address, with the token if that is a random one. It is valid until the server is stopped.
tickscope_status tickscope_server_url(struct tickscope_server server, const char **out);

tickscope_status tickscope_server_stop(struct tickscope_server server);

// Answers a request that the host's own server has accepted. `target` is the path below where the routes are mounted,
// with its query. It blocks until the profile is made, and any number of threads can call it at once.
tickscope_status tickscope_session_respond(struct tickscope_session session,
                                           const char *method,
                                           const char *target,
                                           tickscope_visit_response visit,
                                           void *data);

// Lets the viewer show source files that are in a folder, and also take those with a suffix for source. Either can be null.
tickscope_status tickscope_session_allow_source(struct tickscope_session session,
                                                const char *folder,
                                                const char *suffix);

// Pushes everything that is sampled from now on to Pyroscope. It needs a library that was built with the feature `push`.
tickscope_status tickscope_session_push(struct tickscope_session session,
                                        const struct tickscope_push_options *options,
                                        struct tickscope_pusher *out);

tickscope_status tickscope_pusher_counts(struct tickscope_pusher pusher, struct tickscope_push_counts *out);

// Sends the last, shorter interval, gives the server three seconds to take what waits, and frees the pusher. `out` can be null.
tickscope_status tickscope_pusher_stop(struct tickscope_pusher pusher,
                                       struct tickscope_push_counts *out);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus
