// Loads x86-64 object files as LLVM's JIT does, and announces them by __register_frame, by gdb's JIT interface, or both.
// The files are first.o and second.o, from `announced.c`. Built as a library, it is run by `announcing plugin`.
// usage: announcing once|reuse|fork|crowd|churn|damage|plugin frames|gdb|both
#include "common.h"
#include <elf.h>

struct Entry { Entry *next, *previous; char *image; uint64_t size; };
struct Descriptor { uint32_t version, action; Entry *changed, *first; };
typedef void Callback(long);

// One mapping holds the code, its table and the image, so that a successor can have all the same addresses.
enum { CODE = 0, TABLE = 1024, IMAGE = 2048, BYTES = 16384 };
struct Object { char *memory; bool has_table; Entry entry; void (*function)(Callback *, long, long); };

static bool tells_unwinder, tells_gdb;
static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;

extern "C" {
Descriptor __jit_debug_descriptor = {1, 0, NULL, NULL};
KEEP void __jit_debug_register_code(void) { __asm__ volatile("" ::: "memory"); }
void __register_frame(void *), __deregister_frame(void *);
const void *_Unwind_Find_FDE(void *, void *bases[3]);

static Object *load(const char *path) {
  Object *object = (Object *)calloc(1, sizeof(Object));
  char *memory = (char *)mmap(NULL, BYTES, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  char *image = memory + IMAGE;
  int file = open(path, O_RDONLY);
  ssize_t size = read(file, image, BYTES - IMAGE);
  CHECK(size > 0 && size < BYTES - IMAGE && !close(file));
  object->memory = memory, object->entry = {NULL, NULL, image, (uint64_t)size};

  Elf64_Ehdr *header = (Elf64_Ehdr *)image;
  Elf64_Shdr *sections = (Elf64_Shdr *)(image + header->e_shoff);
  for (Elf64_Shdr *section = sections; section < sections + header->e_shnum; section++) {
    const char *name = image + sections[header->e_shstrndx].sh_offset + section->sh_name;
    char *contents = image + section->sh_offset, *end = contents + section->sh_size;
    if (!strcmp(name, ".text") || !strcmp(name, ".eh_frame")) {
      section->sh_addr = (uint64_t)memcpy(memory + (name[1] == 't' ? CODE : TABLE), contents, section->sh_size);
    } else if (!strcmp(name, ".rela.eh_frame")) {
      object->has_table = true;
      for (Elf64_Rela *change = (Elf64_Rela *)contents; (char *)change < end; change++)
        *(int32_t *)(memory + TABLE + change->r_offset) = CODE + change->r_addend - (TABLE + change->r_offset);
    } else if (section->sh_type == SHT_SYMTAB) {
      // The one global symbol comes last.
      object->function = (void (*)(Callback *, long, long))(memory + CODE + ((Elf64_Sym *)end)[-1].st_value);
    }
  }
  return object;
}

static void tell_gdb(Entry *entry, bool is_new) {
  Descriptor *list = &__jit_debug_descriptor;
  pthread_mutex_lock(&list_lock);
  if (is_new) entry->next = list->first;
  if (entry->next) entry->next->previous = is_new ? entry : entry->previous;
  *(entry->previous ? &entry->previous->next : &list->first) = is_new ? entry : entry->next;
  list->changed = entry, list->action = is_new ? 1 : 2;
  __jit_debug_register_code();
  pthread_mutex_unlock(&list_lock);
}

static bool unwinder_knows(Object *object) {
  void *bases[3];
  return _Unwind_Find_FDE((char *)object->function + 1, bases);
}

static Object *announce(Object *object) {
  errno = 1234;
  if (tells_unwinder && object->has_table) __register_frame(object->memory + TABLE);
  CHECK(errno == 1234 && unwinder_knows(object) == (tells_unwinder && object->has_table));
  if (tells_gdb) tell_gdb(&object->entry, true);
  return object;
}

static void discard(Object *object) {
  if (tells_gdb) tell_gdb(&object->entry, false);
  if (tells_unwinder && object->has_table) __deregister_frame(object->memory + TABLE);
  CHECK(!unwinder_knows(object) && !munmap(object->memory, BYTES));
  free(object);
}

// It throws if it is asked for less than nothing.
KEEP void allocate(long bytes) {
  if (bytes < 0) throw -bytes;
  void *volatile block = malloc(bytes);
  free(block);
}

#define CALLER(name) \
  KEEP void name(Object *object, long bytes, long rounds) { \
    object->function(bytes ? allocate : NULL, bytes, rounds); \
    NO_TAIL_CALL(); \
  }
CALLER(run_first)
CALLER(run_second)
CALLER(run_unannounced)

static void keep_running(Object *object) {
  for (long began = cpu_ns(); cpu_ns() - began < 200 * MS;) run_first(object, 0, ROUNDS);
}

static void once(void) {
  Object *object = announce(load("first.o"));
  run_first(object, 1000, 0);
  keep_running(object);
  try {
    if (unwinder_knows(object)) run_first(object, -42, 0);
  } catch (long value) {
    printf("caught %ld\n", value);
  }
  discard(object);
}

static void reuse(void) {
  char *first_place = NULL;
  for (int round = 0; round < 40; round++) {
    Object *object = announce(load(round % 2 ? "second.o" : "first.o"));
    CHECK(object->memory == first_place || round <= 2);
    first_place = object->memory;
    round % 2 ? run_second(object, 1000, 0) : run_first(object, 10, 0);
    discard(object);
  }
  run_unannounced(load("first.o"), 7, 0);
}

static void with_fork(void) {
  Object *object = announce(load("first.o"));
  run_first(object, 1, 0);
  int status;
  if (fork() == 0) {
    run_first(object, 20, 0);
    discard(object);
    run_second(announce(load("second.o")), 4000, 0);
    _exit(0);
  }
  CHECK(wait(&status) > 0 && status == 0);
  run_first(object, 300, 0);
}

// The code that runs is at the far end of a long list.
static void crowd(void) {
  Object *oldest = announce(load("first.o"));
  for (int count = 0; count < 1000; count++) announce(load("second.o"));
  keep_running(oldest);
}

static void *come_and_go(void *is_second) {
  for (long began = cpu_ns(); cpu_ns() - began < 200 * MS;) {
    Object *object = announce(load(is_second ? "second.o" : "first.o"));
    is_second ? run_second(object, 0, 200000) : run_first(object, 0, 200000);
    if (tells_gdb) tell_gdb(&object->entry, false);
    if (tells_unwinder) __deregister_frame(object->memory + TABLE);
    munmap(object->memory, BYTES), free(object);
  }
  return NULL;
}

static void churn(void) {
  pthread_t other;
  CHECK(!pthread_create(&other, NULL, come_and_go, (void *)1));
  come_and_go(NULL);
  pthread_join(other, NULL);
}

// Images with wrong bytes, in a list that is a circle or leads nowhere.
static void damage(void) {
  for (int round = 0; round < 300; round++) {
    Object *object = load("first.o");
    Entry *entry = &object->entry;
    for (int count = 0; count < 20; count++) entry->image[random() % entry->size] = random() % 3 ? random() : 0xff;
    entry->next = round % 2 ? entry : (Entry *)8;
    if (round % 50 == 0) entry->size = -1ULL >> round / 5;
    __jit_debug_descriptor.first = entry;
    run_first(object, 10, 0);
  }
}

KEEP int run_case(const char *name, const char *how) {
  tells_unwinder = strcmp(how, "gdb"), tells_gdb = strcmp(how, "frames");
  const struct { const char *name; void (*run)(void); } cases[] = {
      {"once", once}, {"reuse", reuse}, {"fork", with_fork}, {"crowd", crowd}, {"churn", churn}, {"damage", damage}};
  for (auto &each : cases)
    if (!strcmp(name, each.name)) return each.run(), 0;
  return 2;
}
}

int main(int count, char **words) {
  CHECK(count == 3);
  if (strcmp(words[1], "plugin")) return run_case(words[1], words[2]);
  // The second time, it is loaded where it was before.
  for (int round = 0; round < 2; round++) {
    void *plugin = dlopen("./plugin.so", RTLD_LAZY);
    CHECK(plugin && !((int (*)(const char *, const char *))dlsym(plugin, "run_case"))("once", words[2]) && !dlclose(plugin));
  }
}
