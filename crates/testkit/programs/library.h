// For test programs that link the C library.
#pragma once
#include "common.h"
#include <tickscope.h>

#define TRY(call) CHECK((call) == TICKSCOPE_OK || (fprintf(stderr, "%s\n", tickscope_last_error()), 0))

typedef void (*generated)(long rounds, void (*callee)(long));
// SPINNER counts its first argument down to zero, and CALLER calls its second.
#if defined __aarch64__
#define IN_FRAME(code) "\xfd\x7b\xbf\xa9\xfd\x03\x00\x91" code "\xfd\x7b\xc1\xa8\xc0\x03\x5f\xd6"
#define SPINNER IN_FRAME("\x00\x04\x00\xf1\xe1\xff\xff\x54")
#define CALLER IN_FRAME("\x20\x00\x3f\xd6")
#elif defined _WIN32
#define SPINNER "\x55\x48\x89\xe5\x90\xff\xc9\x75\xfb\x5d\xc3"
#define CALLER "\x55\x48\x89\xe5\x48\x83\xec\x20\xff\xd2\xc9\xc3"
#else
#define SPINNER "\x55\x48\x89\xe5\x48\xff\xcf\x75\xfb\x5d\xc3"
#define CALLER "\x55\x48\x89\xe5\xff\xd6\x5d\xc3"
#endif
#define LENGTH(bytes) (sizeof bytes - 1)

static inline char *executable_page(void) {
#ifdef _WIN32
  return VirtualAlloc(NULL, 4096, MEM_RESERVE | MEM_COMMIT, PAGE_EXECUTE_READWRITE);
#else
  return mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
#endif
}

static inline void *copy_code(char *place, const char *bytes, size_t length) {
  memcpy(place, bytes, length), __builtin___clear_cache(place, place + length);
  return place;
}

#define install(name, place, bytes) install_bytes(name, place, bytes, LENGTH(bytes))

static inline tickscope_code install_bytes(const char *name, char *place, const char *bytes, size_t length) {
  tickscope_code code;
  tickscope_code_info info = {.size = sizeof info, .name = name, .address = (uintptr_t)place, .length = length, .tier = "jit"};
  info.bytes = copy_code(place, bytes, length);
  TRY(tickscope_code_register(&info, &code));
  return code;
}

static inline __attribute__((always_inline)) long run_for(long milliseconds, char *code) {
  int64_t began = cpu_ns();
  while (cpu_ns() - began < milliseconds * MS) ((generated)code)(5 * ROUNDS, NULL);
  return cpu_ns() - began;
}

static inline bool write_to_file(void *file, const uint8_t *bytes, size_t length) { return fwrite(bytes, 1, length, file) == length; }
