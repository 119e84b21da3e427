// Functions that never return, so that only a table can tell where their callers are.
#include "common.h"

KEEP __attribute__((noreturn)) void finish(void) {
  volatile char room[72];
  for (long began = cpu_ns(); cpu_ns() - began < 400 * MS;) room[0] = 1, spin(ROUNDS);
  _exit(room[0] - 1);
}

KEEP __attribute__((noreturn)) void serve(void) {
  volatile char room[200];
  room[0] = 1;
  for (;;) {
    if (room[0]) finish();
  }
}

int main(void) { serve(); }
