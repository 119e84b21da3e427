// Calls an allocator by its own names, mixed with those of C. Build it with -DMIMALLOC, -DTCMALLOC, -DJEMALLOC or
// -DPREFIXED, and link that allocator. With -DSTAND_IN it is the library for the last: a jemalloc that leaves `malloc` alone.
#include "sites.h"

// Three blocks of 1,000 bytes, of which one is freed.
#define FORM(name, allocate, release)        \
  KEEP void name(void) {                     \
    for (int turn = 0; turn < 3; turn++) {   \
      void *block = NULL;                    \
      CHECK((block = kept(allocate)));       \
      if (turn == 1) release;                \
    }                                        \
    TRUTH(3000, 2000);                       \
  }

// The first block ends when it is resized, and the second is kept.
#define RESIZING(name, allocate, resize)     \
  KEEP void name(void) {                     \
    void *block = kept(allocate);            \
    CHECK(kept(resize));                     \
    TRUTH(1000 + MIB, MIB);                  \
  }

#if defined MIMALLOC
void *mi_malloc(size_t), *mi_zalloc(size_t), *mi_calloc(size_t, size_t), *mi_malloc_aligned(size_t, size_t);
void *mi_aligned_alloc(size_t, size_t), *mi_realloc(void *, size_t), *mi_reallocn(void *, size_t, size_t);
void *mi_heap_new(void), *mi_heap_malloc(void *, size_t), *mi_heap_calloc(void *, size_t, size_t);
void *mi_heap_realloc(void *, void *, size_t);
void mi_free(void *), mi_free_size(void *, size_t), mi_heap_destroy(void *), mi_heap_delete(void *);
int mi_posix_memalign(void **, size_t, size_t);
char *mi_strdup(const char *);

static char text[1000];
static void *heap;

FORM(own_both_ways, mi_malloc(1000), mi_free(block))
FORM(freed_by_c, mi_malloc(1000), free(block))
FORM(allocated_by_c, malloc(1000), mi_free(block))
FORM(zeroed, mi_zalloc(1000), mi_free_size(block, 1000))
FORM(counted, mi_calloc(10, 100), mi_free(block))
FORM(size_first, mi_malloc_aligned(1000, 64), mi_free(block))
FORM(alignment_first, mi_aligned_alloc(8, 1000), mi_free(block))
FORM(stored, mi_posix_memalign(&block, 64, 1000) ? NULL : block, mi_free(block))
FORM(copied, mi_strdup(text), mi_free(block))
FORM(in_a_heap, mi_heap_calloc(heap, 10, 100), mi_free(block))
RESIZING(resized, malloc(1000), mi_realloc(block, MIB))
RESIZING(resized_by_c, mi_malloc(1000), realloc(block, MIB))
RESIZING(resized_by_count, mi_malloc(1000), mi_reallocn(block, 1024, 1024))
RESIZING(resized_in_a_heap, mi_heap_malloc(heap, 1000), mi_heap_realloc(heap, block, MIB))

KEEP void *new_heap(void) { return kept(mi_heap_new()); }

// Small, medium, large and huge blocks lie in different kinds of page, and the small ones fill several.
#define HEAP_BYTES (200000 + MIB / 16 + 41 * MIB)
#define WHOLE_HEAP(name, end, live)                                      \
  KEEP void name(void) {                                                 \
    void *own = new_heap();                                              \
    for (int turn = 0; turn < 1000; turn++) USE(mi_heap_malloc(own, 200)); \
    USE(mi_heap_malloc(own, MIB / 16));                                  \
    USE(mi_heap_malloc(own, MIB));                                       \
    USE(mi_heap_malloc(own, 40 * MIB));                                  \
    end(own);                                                            \
    TRUTH(HEAP_BYTES, live);                                             \
  }

WHOLE_HEAP(destroyed, mi_heap_destroy, 0)
// Deleting a heap hands its blocks on.
WHOLE_HEAP(deleted, mi_heap_delete, HEAP_BYTES)

int main(void) {
  memset(text, 'a', sizeof text - 1), heap = new_heap();
  own_both_ways(), freed_by_c(), allocated_by_c(), zeroed(), counted(), size_first(), alignment_first(), stored();
  copied(), in_a_heap(), resized(), resized_by_c(), resized_by_count(), resized_in_a_heap(), deleted(), destroyed();
}

#elif defined TCMALLOC
void *tc_malloc(size_t), *tc_calloc(size_t, size_t), *tc_memalign(size_t, size_t), *tc_realloc(void *, size_t);
void *tc_new(size_t), *tc_newarray(size_t);
void tc_free(void *), tc_free_sized(void *, size_t), tc_delete(void *), tc_deletearray(void *);
int tc_posix_memalign(void **, size_t, size_t);

FORM(own_both_ways, tc_malloc(1000), tc_free(block))
FORM(freed_by_c, tc_malloc(1000), free(block))
FORM(allocated_by_c, malloc(1000), tc_free(block))
FORM(counted, tc_calloc(10, 100), tc_free_sized(block, 1000))
FORM(alignment_first, tc_memalign(64, 1000), tc_free(block))
FORM(stored, tc_posix_memalign(&block, 64, 1000) ? NULL : block, tc_free(block))
FORM(object, tc_new(1000), tc_delete(block))
FORM(array, tc_newarray(1000), tc_deletearray(block))
RESIZING(resized, malloc(1000), tc_realloc(block, MIB))
RESIZING(resized_by_c, tc_malloc(1000), realloc(block, MIB))

int main(void) {
  own_both_ways(), freed_by_c(), allocated_by_c(), counted(), alignment_first(), stored(), object(), array();
  resized(), resized_by_c();
}

#elif defined JEMALLOC
void *mallocx(size_t, int), *rallocx(void *, size_t, int);
void dallocx(void *, int), sdallocx(void *, size_t, int);
size_t xallocx(void *, size_t, size_t, int);

FORM(own_both_ways, mallocx(1000, 0), dallocx(block, 0))
FORM(freed_by_c, mallocx(1000, 0), free(block))
FORM(allocated_by_c, malloc(1000), sdallocx(block, 1000, 0))
RESIZING(resized, malloc(1000), rallocx(block, MIB, 0))
RESIZING(resized_by_c, mallocx(1000, 0), realloc(block, MIB))

// A small block can grow in place only within its size class.
KEEP void stretched(void) {
  void *block = kept(mallocx(1000, 0));
  CHECK(xallocx(block, 1020, 0, 0) >= 1020 && xallocx(block, MIB, 0, 0) < MIB);
  TRUTH(2020, 1020);
}

int main(void) { own_both_ways(), freed_by_c(), allocated_by_c(), resized(), resized_by_c(), stretched(); }

#elif defined PREFIXED
void *je_malloc(size_t), *je_calloc(size_t, size_t), *je_realloc(void *, size_t);
void je_free(void *);

FORM(own_both_ways, je_malloc(1000), je_free(block))
FORM(counted, je_calloc(10, 100), je_free(block))
FORM(c_both_ways, malloc(1000), free(block))
RESIZING(resized, je_malloc(1000), je_realloc(block, MIB))

int main(void) { own_both_ways(), counted(), c_both_ways(), resized(); }

#elif defined STAND_IN
void *je_malloc(size_t size) { return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }
void je_free(void *block) { (void)block; }
// These call the other two, as a real allocator's functions call each other.
void *je_calloc(size_t count, size_t size) { return kept(je_malloc(count * size)); }
void *je_realloc(void *block, size_t size) { return je_free(block), kept(je_malloc(size)); }
#endif
