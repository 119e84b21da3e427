// A library that works in a function called NAME, and for a third as long in one that it does not export.
#include "common.h"

static KEEP void hidden(long milliseconds) { burn(milliseconds * MS); }
static KEEP void also_hidden(long milliseconds) { burn(milliseconds * MS + 1); }
KEEP long NAME(long milliseconds) { return burn(milliseconds * MS); }

long work(long milliseconds) {
  hidden(milliseconds / 3);
  also_hidden(milliseconds / 3);
  return NAME(milliseconds) + 1;
}
