// Three functions inlined into one another, with C++ names. The tests know these line numbers.
#include "common.h"
#define INLINE static inline __attribute__((always_inline))

namespace demo {
INLINE void innermost(long rounds) {
  for (long round = 0; round < rounds; round++) __asm__ volatile("nop");
}
INLINE void middle(long rounds) { innermost(rounds); }

template <class T> struct Worker {
  KEEP void run(T rounds) { middle(rounds); }
};
}  // namespace demo

int main() {
  for (long began = cpu_ns(); cpu_ns() - began < 200 * MS;) demo::Worker<long>().run(2000000);
}
