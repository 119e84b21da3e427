// What the test programs share. Each prints what it really spent as "truth FUNCTION NANOSECONDS".
#pragma once
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#endif

#if __has_attribute(noipa)
#define KEEP __attribute__((noipa))
#else
#define KEEP __attribute__((noinline))
#endif
#define NO_TAIL_CALL() __asm__ volatile("")
#define MS 1000000L
// So many turns of a loop take far longer than reading the clock.
#ifdef _WIN32
#define ROUNDS 4000000
#else
#define ROUNDS 400000
#endif
#define CHECK(condition) \
  ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition), _exit(99)))

static inline int64_t clock_ns(clockid_t clock) {
  struct timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static inline int64_t cpu_ns(void) { return clock_ns(CLOCK_THREAD_CPUTIME_ID); }

static inline __attribute__((always_inline)) void spin(long rounds) {
  for (long round = 0; round < rounds; round++) __asm__ volatile("");
}

// Uses about this much CPU time in the caller's own frame, and returns exactly how much.
static inline __attribute__((always_inline)) long burn(long nanoseconds) {
  int64_t began = cpu_ns(), now;
  do spin(ROUNDS);
  while ((now = cpu_ns()) - began < nanoseconds);
  return now - began;
}

static inline void truth(const char *name, long value) {
  printf("truth %s %ld\n", name, value);
  fflush(stdout);
}

#define BURNER(name) \
  KEEP void name(long milliseconds) { truth(#name, burn(milliseconds * MS)); }
