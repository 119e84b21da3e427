// What could go wrong when Windows' threads are suspended.
// usage: suspended locks | storm | wall | ending exit|exit-process|exit-thread|plugin | plugin [unloaded] | libraries LIBRARY...
#include "library.h"

#include <process.h>

static volatile LONG ready, finished, walks_that_bar_exit;
static tickscope_session session;

static void start(uint32_t clock, uint32_t rate) {
  TRY(tickscope_session_start(&(tickscope_options){.size = sizeof(tickscope_options), .clock = clock, .rate = rate}, &session));
}

static void save(void) {
  tickscope_profile profile;
  TRY(tickscope_session_stop(session, &profile));
  TRY(tickscope_profile_save(profile, "tickscope.tks"));
}

static void join(HANDLE thread) { CHECK(WaitForSingleObject(thread, INFINITE) == WAIT_OBJECT_0), CloseHandle(thread); }

// ExitProcess takes the lock of the process's environment block, so it cannot kill the holder with a thread left suspended.
static bool note_lock(void *block, size_t *cursor, tickscope_interpreter_frame *frame) {
  enum { LOCK_AT = 0x38 };
  CRITICAL_SECTION *lock = *(CRITICAL_SECTION **)((char *)block + LOCK_AT);
  walks_that_bar_exit += (uintptr_t)lock->OwningThread == GetCurrentThreadId();
  return (void)cursor, (void)frame, false;
}

KEEP DWORD WINAPI holding(void *unused) {
  HMODULE ntdll = GetModuleHandleA("ntdll.dll");
  LONG (WINAPI *lock)(ULONG, ULONG *, ULONG_PTR *) = (void *)GetProcAddress(ntdll, "LdrLockLoaderLock");
  LONG (WINAPI *unlock)(ULONG, ULONG_PTR) = (void *)GetProcAddress(ntdll, "LdrUnlockLoaderLock");
  void *(WINAPI *environment_block)(void) = (void *)GetProcAddress(ntdll, "RtlGetCurrentPeb");
  ULONG_PTR cookie;
  tickscope_set_walker(note_lock, environment_block(), &cookie);
  CHECK(!unused && !lock(0, NULL, &cookie) && HeapLock(GetProcessHeap()));
  for (ready = 1; !finished;) {}
  return HeapUnlock(GetProcessHeap()), unlock(0, cookie);
}

// A sample that needed either lock would never end.
static void locks(void) {
  tickscope_frame frames[64];
  tickscope_stack stack = {.size = sizeof stack, .frames = frames, .capacity = 64};
  DWORD id;
  tickscope_prepare();
  HANDLE thread = CreateThread(NULL, 0, holding, NULL, 0, &id);
  while (!ready) Sleep(1);
  for (int turn = 0; turn < 20; turn++) {
    SetLastError(1234);
    CHECK(tickscope_sample_thread(id, 1000 * MS, &stack) == TICKSCOPE_OK && stack.is_whole && GetLastError() == 1234);
  }
  finished = 1, join(thread);
  CHECK(walks_that_bar_exit == 20);
}

static DWORD WINAPI brief(void *unused) { return tickscope_state_set(TICKSCOPE_STATE_RUNNING), !!unused; }

KEEP DWORD WINAPI churning(void *kind) {
  while (!finished) {
    if (kind == (void *)0) HeapFree(GetProcessHeap(), 0, HeapAlloc(GetProcessHeap(), 0, 1 << rand() % 22));
    if (kind == (void *)1) CHECK(FreeLibrary(LoadLibraryA("alpha.dll")));
    if (kind == (void *)2) join(CreateThread(NULL, 0, brief, NULL, 0, NULL));
    if (kind == (void *)3) CHECK(SetEnvironmentVariableA("NAME", "value"));
    SetLastError(1234), spin(1000), tickscope_set_walker(NULL, NULL, NULL), tickscope_labels_set((tickscope_labels){0});
    CHECK(GetLastError() == 1234);
  }
  return 0;
}

static void churn(HANDLE threads[4]) {
  for (uintptr_t kind = 0; kind < 4; kind++) threads[kind] = CreateThread(NULL, 0, churning, (void *)kind, 0, NULL);
}

// A thread that was left suspended would never be joined.
static void storm(void) {
  HANDLE threads[4];
  churn(threads);
  for (int turn = 0; turn < 5; turn++) {
    tickscope_profile profile;
    start(turn % 2 ? TICKSCOPE_CLOCK_CPU : TICKSCOPE_CLOCK_WALL, 10000), Sleep(300);
    TRY(tickscope_session_stop(session, &profile));
  }
  start(TICKSCOPE_CLOCK_WALL, 10000), Sleep(1500);
  finished = 1;
  for (int at = 0; at < 4; at++) join(threads[at]);
  save();
}

KEEP void timed(const char *name, void (*phase)(void)) {
  int64_t began = clock_ns(CLOCK_MONOTONIC);
  phase(), truth(name, (clock_ns(CLOCK_MONOTONIC) - began) / 1000);
}

KEEP void sleeping(void) { CHECK(SleepEx(1500, TRUE) == 0); }
KEEP void working(void) { burn(1000 * MS); }

// The status that Windows gives for a child. What Linux gives is at times another, for any program that Wine ends with threads alive.
static int status_of(const char *how) {
  return _spawnl(_P_WAIT, "suspended.exe", "suspended.exe", how, NULL);
}

int main(int count, char **words) {
  HANDLE threads[4];
  CHECK(count >= 2);
  if (!strcmp(words[1], "locks")) return locks(), 0;
  if (!strcmp(words[1], "storm")) return storm(), 0;
  if (!strcmp(words[1], "wall")) return start(TICKSCOPE_CLOCK_WALL, 0), timed("sleeping", sleeping), timed("working", working), save(), 0;
  if (!strcmp(words[1], "ending")) return status_of(words[2]);
  if (!strcmp(words[1], "libraries")) {
    start(TICKSCOPE_CLOCK_CPU, 0);
    for (int at = 2; at < count; at++) {
      HMODULE library = LoadLibraryA(words[at]);
      long (*work)(long) = (void *)GetProcAddress(library, "work");
      CHECK(work), work(600), FreeLibrary(library);
    }
    return save(), 0;
  }
  if (!strcmp(words[1], "plugin")) {
    HMODULE library = LoadLibraryA("starter.dll");
    return CHECK(library), working(), count > 2 && !FreeLibrary(library);
  }
  start(TICKSCOPE_CLOCK_WALL, 10000);
  if (!strcmp(words[1], "exit-thread")) Sleep(100), ExitThread(3);
  churn(threads), Sleep(100);
  if (!strcmp(words[1], "exit-process")) ExitProcess(7);
  return 7;
}
