// For programs that know what they allocate. Each site prints "truth FUNCTION ALLOCATED_BYTES LIVE_BYTES".
#pragma once
#include "common.h"

#define USE(pointer) __asm__ volatile("" : : "r"(pointer) : "memory")
#define MIB (1L << 20)
#define TRUTH(allocated, live) heap_truth(__func__, allocated, live)

// It allocates nothing itself.
static inline void heap_truth(const char *name, long allocated, long live) {
  char line[200];
  CHECK(write(1, line, snprintf(line, sizeof line, "truth %s %ld %ld\n", name, allocated, live)) > 0);
}

static inline __attribute__((always_inline)) void *kept(void *block) {
  USE(block);
  return block;
}
