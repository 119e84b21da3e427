// Passes for Dart, and writes a long perf map if it is told to. It prints whether it was, and then whether most of the
// map's space has been freed.
#include "common.h"
#include <sys/stat.h>

void Dart_Initialize(void) {}

int main(int count, char **words) {
  int is_told = count == 2 && strstr(words[1], "generate-perf");
  puts(is_told ? "told" : "not told");
  if (!is_told) return 0;
  char path[64];
  sprintf(path, "/tmp/perf-%d.map", getpid());
  FILE *map = fopen(path, "w");
  CHECK(map);
  for (int line = 0; line < 4000; line++) fprintf(map, "%x 10 f%04000d\n", 0x1000 + 16 * (line % 10), line);
  CHECK(fflush(map) == 0);
  struct stat status;
  for (int tries = 0; tries < 2000; tries++) {
    CHECK(fstat(fileno(map), &status) == 0 && status.st_size > 15 << 20);
    if (status.st_blocks * 512 < 6 << 20) return puts("freed") < 0;
    burn(10 * MS);
  }
}
