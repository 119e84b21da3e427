// Builds with any C library or sanitizer. It allocates and works in a thread, and ends with status 7 or becomes PROGRAM.
// usage: portable [PROGRAM]
#include "common.h"

static char *volatile kept;

static KEEP void *work(void *unused) {
  for (int round = 0; round < 20; round++) {
    CHECK(kept = malloc(1 << 20));
    burn(5 * MS);
    free(kept);
  }
  return unused;
}

int main(int count, char **arguments) {
  pthread_t thread;
  CHECK(!pthread_create(&thread, NULL, work, NULL) && !pthread_join(thread, NULL));
  puts("finished");
  fflush(stdout);
  if (count > 1) CHECK(!execv(arguments[1], arguments + 1));
  return 7;
}
