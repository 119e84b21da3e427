// What a session does to, and leaves in, the process that hosts it. usage: hosting CASE
#include "library.h"
#include <dirent.h>
#include <stdatomic.h>
#include <sys/inotify.h>

static int entries_in(const char *path) {
  DIR *folder = opendir(path);
  int count = 0;
  while (folder && readdir(folder)) count++;
  return closedir(folder), count;
}

static volatile sig_atomic_t caught;
static void count_signal(int signal) { (void)signal, caught++; }
static tickscope_options fast = {.size = sizeof fast, .rate = 10000};

BURNER(in_child)

static void manners(void) {
  int threads = entries_in("/proc/self/task"), descriptors = entries_in("/proc/self/fd"), status;
  tickscope_session session;
  tickscope_profile profile;
  signal(SIGURG, count_signal);
  TRY(tickscope_session_start(&fast, &session));
  burn(100 * MS), raise(SIGURG);
  CHECK(caught == 1);
  if (fork() == 0) {
    TRY(tickscope_session_start(NULL, &session));
    in_child(300);
    TRY(tickscope_session_stop(session, &profile)), TRY(tickscope_profile_save(profile, "tickscope.tks"));
    exit(0);
  }
  CHECK(wait(&status) > 0 && status == 0);
  TRY(tickscope_session_stop(session, NULL));
  burn(100 * MS), raise(SIGURG);
  CHECK(caught == 2 && entries_in("/proc/self/task") == threads && entries_in("/proc/self/fd") == descriptors);
  FILE *timers = fopen("/proc/self/timers", "r");
  CHECK(!timers || fgetc(timers) == EOF);
}

static atomic_bool done;

static void *brief(void *isolate) {
  TRY(tickscope_isolate_enter(*(tickscope_isolate *)isolate));
  spin(300000);
  return NULL;
}

static void *make_threads(void *unused) {
  while (!done) {
    pthread_t thread;
    tickscope_isolate isolate;
    TRY(tickscope_isolate_new("brief", &isolate));
    CHECK(pthread_create(&thread, NULL, brief, &isolate) == 0 && pthread_join(thread, NULL) == 0);
    TRY(tickscope_isolate_shutdown(isolate));
    dlclose(dlopen("libm.so.6", RTLD_NOW));
  }
  return unused;
}

static void *start_and_stop(void *seed) {
  for (unsigned state = (uintptr_t)seed, turn = 0; turn < 300; turn++) {
    tickscope_options options = {.size = sizeof options, .rate = 1 + rand_r(&state) % 10000, .depth = 1 + rand_r(&state) % 100,
                                 .engine = (uint32_t[]){0, 0, 2, 3}[rand_r(&state) % 4], .window = rand_r(&state) % 2 * 10};
    tickscope_session session;
    TRY(tickscope_session_start(&options, &session));
    spin(rand_r(&state) % 3000000);
    TRY((turn % 2 ? tickscope_session_pause : tickscope_session_clear)(session));
    TRY(tickscope_session_resume(session));
    TRY(tickscope_session_stop(session, NULL));
  }
  return NULL;
}

static void churn(void) {
  pthread_t maker, other;
  signal(SIGURG, count_signal);
  pthread_create(&maker, NULL, make_threads, NULL), pthread_create(&other, NULL, start_and_stop, (void *)1);
  start_and_stop((void *)2);
  pthread_join(other, NULL);
  done = true;
  pthread_join(maker, NULL);
  CHECK(caught == 0);
  // It returns from main with sampling still on.
  TRY(tickscope_session_start(&fast, &(tickscope_session){0}));
  burn(20 * MS);
}

static void *open_output(void *prefix, const char *name) { return printf("%s %s\n", (char *)prefix, name), stdout; }
static void close_output(void *stream) { fputs("closed\n", stream); }
static void count_samples(void *count, const tickscope_sample *sample) {
  for (size_t at = 0; at < sample->frame_count; at++)
    *(long *)count += !strcmp(sample->frames[at]->name, "in_child") && !strcmp(sample->isolate_name, "vm") && sample->is_whole;
}
static void count_events(void *count, const tickscope_isolate_event *event) {
  bool is_recent = tickscope_now_ns() - event->time_ns < 60000 * MS && tickscope_version() == TICKSCOPE_VERSION;
  *(long *)count += is_recent && event->thread == tickscope_thread_id() && event->isolate.id ? 1 + 9 * event->entered : 1000;
}

static void callbacks(void) {
  tickscope_options options = {.size = sizeof options, .window = 50, .format = TICKSCOPE_FORMAT_FOLDED, .open = open_output,
                               .write = write_to_file, .close = close_output, .data = "opened"};
  tickscope_session session;
  tickscope_isolate isolate;
  tickscope_profile whole, part, none;
  uint64_t kept, overwritten;
  long visited = 0, events = 0;
  TRY(tickscope_session_start(&options, &session)), TRY(tickscope_isolate_new("vm", &isolate));
  TRY(tickscope_isolate_enter(isolate)), in_child(400), TRY(tickscope_isolate_leave(isolate));
  TRY(tickscope_session_pause(session)), TRY(tickscope_isolate_shutdown(isolate));
  TRY(tickscope_session_snapshot(session, &whole)), TRY(tickscope_profile_isolate(whole, isolate, &part));
  TRY(tickscope_profile_sample_count(whole, &kept)), TRY(tickscope_profile_overwritten(whole, &overwritten));
  TRY(tickscope_profile_for_each_sample(part, count_samples, &visited));
  TRY(tickscope_profile_for_each_isolate_event(part, count_events, &events));
  CHECK(kept == 50 && overwritten >= 45 && visited >= 48 && events == 11);
  TRY(tickscope_profile_between(whole, 0, 1, &none)), TRY(tickscope_profile_sample_count(none, &kept));
  CHECK(kept == 0);
  TRY(tickscope_profile_summary(whole, write_to_file, stdout));
}

static pthread_mutex_t compiler_lock = PTHREAD_MUTEX_INITIALIZER;
static tickscope_isolate held;
static void lock_compiler(void) { pthread_mutex_lock(&compiler_lock); }
static void unlock_compiler(void) { pthread_mutex_unlock(&compiler_lock); }
static void leave_in_child(void) { unlock_compiler(), TRY(tickscope_isolate_leave(held)); }

static void *compile(void *page) {
  while (!done) lock_compiler(), TRY(tickscope_code_retire(install("f", page, SPINNER))), unlock_compiler(), spin(1000);
  return NULL;
}

static void *use_handles(void *page) {
  while (!done) TRY(tickscope_isolate_enter(held)), TRY(tickscope_code_retire(install("g", page, SPINNER))), TRY(tickscope_isolate_leave(held));
  return NULL;
}

// The runtime has fork handlers of its own, and other threads are in the library at each fork.
static void forks(void) {
  pthread_t threads[2];
  pthread_atfork(lock_compiler, unlock_compiler, leave_in_child);
  TRY(tickscope_isolate_new("held", &held)), TRY(tickscope_isolate_enter(held));
  TRY(tickscope_session_start(&fast, &(tickscope_session){0}));
  pthread_create(&threads[0], NULL, compile, executable_page()), pthread_create(&threads[1], NULL, use_handles, executable_page());
  for (int turn = 0, status; turn < 200; turn++) {
    if (fork() == 0) {
      alarm(60);
      TRY(tickscope_isolate_new("new", &held)), TRY(tickscope_code_retire(install("h", executable_page(), SPINNER)));
      _exit(0);
    }
    CHECK(wait(&status) > 0 && status == 0);
  }
  done = true;
  pthread_join(threads[0], NULL), pthread_join(threads[1], NULL);
}

static struct sigaction replaced;
static void count_and_chain(int signal, siginfo_t *info, void *context) {
  caught += info->si_code == SI_TKILL;
  replaced.sa_sigaction(signal, info, context);
}

// The program takes the signal, and closes every descriptor, while a session runs.
static void interference(void) {
  tickscope_session session;
  tickscope_profile profile;
  TRY(tickscope_session_start(NULL, &session));
  burn(50 * MS), signal(SIGURG, SIG_DFL), burn(100 * MS);
  for (replaced.sa_handler = SIG_DFL; replaced.sa_handler == SIG_DFL; usleep(1000)) sigaction(SIGURG, NULL, &replaced);
  sigaction(SIGURG, &(struct sigaction){.sa_sigaction = count_and_chain, .sa_flags = SA_SIGINFO}, NULL);
  burn(300 * MS), raise(SIGURG);
  CHECK(caught == 1);
  in_child(300);
  TRY(tickscope_session_snapshot(session, &profile)), TRY(tickscope_profile_save(profile, "tickscope.tks"));

  TRY(tickscope_session_pause(session));
  // The collector still reads a file of /proc now and then, under the lowest free number. Counting down keeps clear of
  // that one until the end, and a number that is being opened just then is not ours to check.
  bool is_ours[1000];
  for (int number = 999; number >= 3; number--) CHECK((is_ours[number] = dup2(1, number) == number) || errno == EBUSY);
  TRY(tickscope_session_stop(session, NULL));
  for (int number = 3; number < 1000; number++) CHECK(!is_ours[number] || fcntl(number, F_GETFD) >= 0);
}

static void *rest(void *unused) { return pause(), unused; }

// The session opens the list of threads only when there is a new one.
static void steady(void) {
  TRY(tickscope_session_start(NULL, &(tickscope_session){0}));
  burn(300 * MS);
  int watch = inotify_init1(IN_NONBLOCK);
  char event[4096];
  CHECK(inotify_add_watch(watch, "/proc/self/task", IN_OPEN) >= 0);
  burn(300 * MS);
  CHECK(read(watch, event, sizeof event) < 0 && errno == EAGAIN);
  pthread_create(&(pthread_t){0}, NULL, rest, NULL);
  while (read(watch, event, sizeof event) < 0) usleep(1000);
}

// As a library, it starts and stops sessions while the loader's lock is held.
#ifdef NAME
__attribute__((constructor)) static void while_loading(void) {
  tickscope_session session;
  TRY(tickscope_session_start(NULL, &session)), burn(50 * MS), TRY(tickscope_session_stop(session, NULL));
}
long work(long milliseconds) { return burn(milliseconds * MS); }
#endif

// Before glibc 2.35, a library that is loaded later has to be looked for.
static void late_library(void) {
  tickscope_session session;
  tickscope_profile profile;
  TRY(tickscope_session_start(NULL, &session));
  truth("late", ((long (*)(long))dlsym(dlopen("./liblate.so", RTLD_NOW), "work"))(300));
  TRY(tickscope_session_stop(session, &profile)), TRY(tickscope_profile_save(profile, "tickscope.tks"));
}

// Reading sleepers holds no descriptor for each library, and goes on once the program has closed those that it does hold.
static void sleeps(void) {
  tickscope_session session;
  tickscope_profile profile;
  char name[32];
  for (int index = 0; index < 40; index++) sprintf(name, "./lib%d.so", index), CHECK(dlopen(name, RTLD_NOW));
  TRY(tickscope_session_start(&(tickscope_options){.size = sizeof(tickscope_options), .clock = TICKSCOPE_CLOCK_WALL}, &session));
  uint64_t began = tickscope_now_ns();
  usleep(200000);
  CHECK(entries_in("/proc/self/fd") < 30);
  for (int number = 3; number < 100; number++) close(number);
  usleep(600000);
  truth("slept", tickscope_now_ns() - began);
  TRY(tickscope_session_stop(session, &profile)), TRY(tickscope_profile_save(profile, "tickscope.tks"));
}

int main(int count, char **words) {
  CHECK(count == 2);
  if (!strcmp(words[1], "manners")) manners();
  if (!strcmp(words[1], "churn")) churn();
  if (!strcmp(words[1], "callbacks")) callbacks();
  if (!strcmp(words[1], "forks")) alarm(300), forks();
  if (!strcmp(words[1], "interference")) interference();
  if (!strcmp(words[1], "steady")) alarm(60), steady();
  if (!strcmp(words[1], "late-library")) late_library();
  if (!strcmp(words[1], "sleeps")) sleeps();
}
