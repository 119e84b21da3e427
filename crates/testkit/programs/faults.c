// Lures a stack walk to memory that it may not read. usage: faults FUNCTION [toggled] | LIBRARY
#include "common.h"

// Each counts down with `lure` in its frame pointer. One has no unwind table, and the other's says that its frame is there.
void without_table(long rounds, void *lure), with_wrong_table(long rounds, void *lure);
#ifdef __x86_64__
#define LOOP "push %rbp\n mov %rsi, %rbp\n 1: sub $1, %rdi\n jnz 1b\n pop %rbp\n ret\n"
#define FRAME_AT_LURE ".cfi_def_cfa %rbp, 16\n .cfi_offset %rbp, -16\n"
#else
#define LOOP "mov x2, x29\n mov x29, x1\n 1: subs x0, x0, 1\n b.ne 1b\n mov x29, x2\n ret\n"
#define FRAME_AT_LURE ".cfi_def_cfa x29, 16\n .cfi_offset x29, -16\n .cfi_offset x30, -8\n"
#endif
#define FUNCTION(name, body) ".globl " name "\n .type " name ", %function\n" name ":\n" body ".size " name ", . - " name "\n"
__asm__(".pushsection .text\n"
        FUNCTION("without_table", LOOP) "end_of_loop:\n"
        FUNCTION("with_wrong_table", ".cfi_startproc\n" FRAME_AT_LURE LOOP ".cfi_endproc\n")
        ".popsection");
extern const char end_of_loop[];

static size_t page;
static int is_toggled;
static _Atomic int done;

static void *toggle(void *guard) {
  while (!done) CHECK(!mprotect(guard, page, PROT_READ | PROT_WRITE) && !mprotect(guard, page, PROT_NONE));
  return NULL;
}

static void run_for(long milliseconds, void (*loop)(long, void *), void *lure) {
  for (int64_t began = cpu_ns(); cpu_ns() - began < milliseconds * MS;) loop(ROUNDS, lure);
}

// The page is readable at first, so that a walker which remembers that is caught too.
static void *beside_guard(void *loop) {
  char room[2 * page], *guard = (char *)(((uintptr_t)room + page - 1) & -page);
  explicit_bzero(room, sizeof room);
  run_for(30, loop, guard);
  CHECK(!mprotect(guard, page, PROT_NONE));
  run_for(60, loop, guard);
  if (is_toggled) {
    pthread_t toggler;
    done = 0;
    CHECK(!pthread_create(&toggler, NULL, toggle, guard));
    run_for(150, loop, guard);
    done = 1;
    CHECK(!pthread_join(toggler, NULL));
  }
  CHECK(!mprotect(guard, page, PROT_READ | PROT_WRITE));
  return NULL;
}

static void on_both_kinds_of_stack(void *loop) {
  pthread_t thread;
  beside_guard(loop);
  CHECK(!pthread_create(&thread, NULL, beside_guard, loop) && !pthread_join(thread, NULL));
}

static void *reload(void *path) {
  while (!done) {
    void *library = dlopen(path, RTLD_NOW);
    CHECK(library && !dlclose(library));
  }
  return NULL;
}

// The loader unmaps a library before it forgets it, and meanwhile the kernel gives the addresses to whoever asks.
static void generate_where_a_library_was(char *path) {
  const char *code = (const char *)without_table;
  size_t length = end_of_loop - code, room = 4 * page;
  pthread_t loader;
  CHECK(!pthread_create(&loader, NULL, reload, path));
  for (int64_t began = clock_ns(CLOCK_MONOTONIC); clock_ns(CLOCK_MONOTONIC) - began < 2000 * MS;) {
    char *copy = mmap(NULL, room, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(copy != MAP_FAILED);
    memcpy(copy, code, length);
    __builtin___clear_cache(copy, copy + length);
    CHECK(!mprotect(copy, room, PROT_READ | PROT_EXEC));
    ((void (*)(long, void *))copy)(ROUNDS, __builtin_frame_address(0));
    CHECK(!munmap(copy, room));
  }
  done = 1;
  CHECK(!pthread_join(loader, NULL));
}

int main(int count, char **arguments) {
  CHECK(count > 1);
  is_toggled = count > 2;
  page = sysconf(_SC_PAGESIZE);
  if (!strcmp(arguments[1], "without_table")) on_both_kinds_of_stack(without_table);
  else if (!strcmp(arguments[1], "with_wrong_table")) on_both_kinds_of_stack(with_wrong_table);
  else generate_where_a_library_was(arguments[1]);
  puts("finished");
}
