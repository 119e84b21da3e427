// Works and allocates while it writes rubbish over the memory that it shares with the collector. usage: scribble SEED
#include "common.h"

BURNER(before)

int main(int count, char **words) {
  unsigned long start = 0, end = 0;
  unsigned seed = count == 2 ? atoi(words[1]) : 0;
  char line[512];
  for (FILE *maps = fopen("/proc/self/maps", "r"); fgets(line, sizeof line, maps);)
    if (strstr(line, "memfd:tickscope")) sscanf(line, "%lx-%lx", &start, &end);
  CHECK(start != 0);
  alarm(120), before(100), usleep(200000);
  volatile unsigned long *shared = (void *)start;
  for (int turn = 0; turn < 200; turn++) {
    // The header has the positions and counters, and the start of the first ring has the records.
    size_t spans[] = {512, 4096, (end - start) / 8}, span = spans[(seed + turn / 100) % 3];
    for (int word = 0; word < 200; word++) {
      unsigned long random = (unsigned long)rand_r(&seed) << 33 ^ rand_r(&seed);
      shared[1 + rand_r(&seed) % (span - 1)] = random >> rand_r(&seed) % 64;
      void *volatile block = malloc(word * 100);
      free(block);
    }
    spin(1000000);
  }
  puts("unharmed");
}
