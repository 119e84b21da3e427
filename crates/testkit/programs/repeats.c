// Allocates again and again from stacks that differ only further out, and from frames whose size changes.
#include "sites.h"

#include <alloca.h>

KEEP void inner(void) { free(kept(malloc(100))); }

// The callers are alike, so the stack pointer at the allocation is the same for all.
#define CALLER(name) \
  KEEP void name(void) { inner(), ({ NO_TAIL_CALL(); }); }
CALLER(one) CALLER(two) CALLER(three) CALLER(four) CALLER(five)

// A deep call with a small buffer comes to the same place as a shallow one with a large buffer, among its old words.
KEEP void stretches(long bytes) { kept(alloca(bytes)), inner(), ({ NO_TAIL_CALL(); }); }
KEEP void shallow(long bytes) { stretches(bytes), ({ NO_TAIL_CALL(); }); }
KEEP void deep(long bytes) { shallow(bytes), ({ NO_TAIL_CALL(); }); }

int main(void) {
  void (*callers[])(void) = {one, two, three, four, five};
  for (int turn = 0; turn < 3000; turn++) callers[turn / 2 % 5]();
  for (int turn = 0; turn < 3000; turn++) (turn % 2 ? deep : shallow)(16 + turn / 6 % 8 * 16), shallow(32), deep(16);
}
