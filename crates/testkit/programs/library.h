// For test programs that link the C library.
#pragma once
#include "common.h"
#include <tickscope.h>

#define TRY(call) CHECK((call) == TICKSCOPE_OK || (fprintf(stderr, "%s\n", tickscope_last_error()), 0))

typedef void (*generated)(long rounds, void (*callee)(long));
// Counts its first argument down to zero.
#define SPINNER "\x55\x48\x89\xe5\x48\xff\xcf\x75\xfb\x5d\xc3"
// Calls its second argument.
#define CALLER "\x55\x48\x89\xe5\xff\xd6\x5d\xc3"

static inline char *executable_page(void) {
  return mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static inline tickscope_code install(const char *name, char *place, const char *bytes) {
  tickscope_code code;
  tickscope_code_info info = {.size = sizeof info, .name = name, .address = (uintptr_t)place, .length = strlen(bytes), .tier = "jit"};
  info.bytes = memcpy(place, bytes, info.length);
  TRY(tickscope_code_register(&info, &code));
  return code;
}

static inline __attribute__((always_inline)) long run_for(long milliseconds, char *code) {
  long began = cpu_ns();
  while (cpu_ns() - began < milliseconds * MS) ((generated)code)(2000000, NULL);
  return cpu_ns() - began;
}

static inline bool write_to_file(void *file, const uint8_t *bytes, size_t length) { return fwrite(bytes, 1, length, file) == length; }
