// Every form of new and delete, and jemalloc's own functions where it is there.
// With -DPLUGIN it is a library with an operator new of its own, and with -DHOST a C program that loads that.
#include "sites.h"

#if defined(HOST)
int main() {
  void *plugin = dlopen("./plugin.so", RTLD_NOW | RTLD_LOCAL);
  CHECK(plugin && ((int (*)())dlsym(plugin, "own_calls"))() == 1);
}
#elif defined(PLUGIN)
static int calls;
KEEP void *operator new(size_t size) { return calls++, malloc(size); }
extern "C" int own_calls() { return kept(new int), *(volatile int *)&calls; }
#else
#include <new>

extern "C" __attribute__((weak)) void *mallocx(size_t, int), *rallocx(void *, size_t, int), sdallocx(void *, size_t, int);

constexpr std::align_val_t WIDE{128};
static volatile size_t too_much = size_t{1} << 62;

// Three blocks of 1,024 bytes, of which two are freed.
#define FORM(name, allocate, ...)                                                                                     \
  extern "C" KEEP void name() {                                                                                       \
    for (int turn = 0; turn < 3; turn++) {                                                                            \
      void *block = kept(allocate);                                                                                   \
      if (turn > 0) __VA_ARGS__;                                                                                      \
    }                                                                                                                 \
    TRUTH(3072, 1024);                                                                                                \
  }
#define FORMS(kind, NEW, DELETE)                                                                                      \
  FORM(kind##_plain, NEW(1024), DELETE(block))                                                                        \
  FORM(kind##_sized, NEW(1024), DELETE(block, 1024))                                                                  \
  FORM(kind##_nothrow, NEW(1024, std::nothrow), DELETE(block, std::nothrow))                                          \
  FORM(kind##_aligned, NEW(1024, WIDE), DELETE(block, WIDE))                                                          \
  FORM(kind##_aligned_sized, NEW(1024, WIDE), DELETE(block, 1024, WIDE))                                              \
  FORM(kind##_aligned_nothrow, NEW(1024, WIDE, std::nothrow), DELETE(block, WIDE, std::nothrow))                      \
  static void kind##_forms() {                                                                                        \
    kind##_plain(), kind##_sized(), kind##_nothrow(), kind##_aligned(), kind##_aligned_sized(), kind##_aligned_nothrow(); \
  }
FORMS(single, operator new, operator delete)
FORMS(array, operator new[], operator delete[])
FORM(by_mallocx, mallocx(1024, 0), sdallocx(block, 1024, 0))
FORM(freed_by_size, malloc(1024), sdallocx(block, 1024, 0))
FORM(looked_up, ((void *(*)(size_t, int))dlsym(RTLD_DEFAULT, "mallocx"))(1024, 0), free(block))

extern "C" KEEP void by_rallocx() {
  USE(rallocx(mallocx(10, 0), 5000, 0));
  TRUTH(5010, 5000);
}

int main() {
  try {
    USE(operator new(too_much));
    return 1;
  } catch (const std::bad_alloc &) {
  }
  single_forms(), array_forms();
  truth("has_jemalloc", mallocx != nullptr);
  if (mallocx) by_mallocx(), freed_by_size(), looked_up(), by_rallocx();
}
#endif
