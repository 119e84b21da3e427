// A program whose allocator is linked into it.
#include "sites.h"

static _Alignas(16) char space[64 * MIB];
static size_t used;

KEEP void *malloc(size_t size) { return space + __atomic_fetch_add(&used, (size | 15) + 1, __ATOMIC_RELAXED); }
KEEP void *calloc(size_t count, size_t size) { return malloc(count * size); }
KEEP void *realloc(void *old, size_t size) { return old ? memmove(malloc(size), old, size) : malloc(size); }
KEEP void free(void *block) { USE(block); }

int main(void) {
  for (int turn = 0; turn < 1000; turn++) USE(malloc(10000));
}
