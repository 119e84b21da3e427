// Takes known amounts of memory in each way. With `parts`, it waits for its input to end.
// usage: resident mappings | parts
#include "common.h"

#include <sys/syscall.h>

#define MIB (1L << 20)

static char *volatile blocks[32 << 10];

static inline __attribute__((always_inline)) char *map(void *place, long bytes, int flags) {
  char *start = mmap(place, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
  CHECK(start != MAP_FAILED);
  return start;
}

KEEP void cut_in_three(void) {
  char *start = map(NULL, 16 * MIB, 0);
  CHECK(munmap(start, MIB) == 0 && munmap(start + 4 * MIB, 2 * MIB) == 0 && munmap(start + 10 * MIB, 3 * MIB) == 0);
  CHECK(munmap(start + 1, MIB) == -1 && errno == EINVAL);
  truth("cut_in_three", 10 * MIB);
}

KEEP void replaces(char *place) { map(place, MIB, MAP_FIXED), truth("replaces", MIB); }
KEEP void grows(char *start) {
  CHECK(mremap(start, MIB, 7 * MIB, MREMAP_MAYMOVE) != MAP_FAILED);
  truth("grows", 7 * MIB);
}
KEEP char *gives_away(long bytes) {
  char *start = map(NULL, bytes, 0);
  NO_TAIL_CALL();
  return start;
}

KEEP void moves_break(void) {
  char *start = sbrk(5 * MIB);
  CHECK(start != (char *)-1 && sbrk(-MIB) != (char *)-1 && brk(start + 3 * MIB) == 0);
  truth("moves_break", 3 * MIB);
}

static void mappings(void) {
  // Standard output takes its buffer before the break is moved.
  truth("gives_away", 2 * MIB);
  cut_in_three();
  replaces(gives_away(3 * MIB) + MIB);
  grows(gives_away(MIB));
  moves_break();
  blocks[0] = malloc(9 * MIB);
}

static void *with_deep_stack(void *unused) {
  volatile char room[6 * MIB];
  for (long at = 0; at < 6 * MIB; at += 4096) room[at] = 1, (void)room[at];
  // These come from an arena of this thread's.
  for (int index = 0; index < 4096; index++) blocks[index] = memset(malloc(2032), 1, 2032);
  pause();
  return unused;
}

static long resident_bytes(void) {
  char line[256];
  long kilobytes = 0;
  FILE *file = fopen("/proc/self/smaps_rollup", "r");
  while (fgets(line, sizeof line, file) && sscanf(line, "Rss: %ld", &kilobytes) != 1) {}
  fclose(file);
  return kilobytes << 10;
}

static void parts(void) {
  pthread_t thread;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes), pthread_attr_setstacksize(&attributes, 7 * MIB);
  CHECK(pthread_create(&thread, &attributes, with_deep_stack, NULL) == 0);
  while (!blocks[4095]) usleep(1000);
  // Every second block is freed, so that no page can be given back.
  for (int index = 0; index < 32 << 10; index++) blocks[index] = memset(malloc(2032), 1, 2032);
  for (int index = 0; index < 32 << 10; index += 2) free(blocks[index]);
  // The kernel joins these mappings into one. Some pages of the program's own are never touched.
  memset(map(NULL, 40 * MIB, 0), 1, 12 * MIB);
  blocks[0] = memset(malloc(16 * MIB), 1, 16 * MIB);
  memset(map(NULL, 8 * MIB, 0), 1, 8 * MIB);
  // No hook sees this unmapping.
  CHECK(syscall(SYS_munmap, gives_away(MIB), MIB) == 0);
  FILE *file = tmpfile();
  CHECK(ftruncate(fileno(file), 24 * MIB) == 0);
  memset(mmap(NULL, 24 * MIB, PROT_WRITE, MAP_SHARED, fileno(file), 0), 1, 24 * MIB);
  truth("malloc_live", 56 * MIB), truth("malloc_held", 32 * MIB), truth("anonymous", 20 * MIB);
  truth("stacks", 6 * MIB), truth("files", 24 * MIB), truth("total", resident_bytes());
  fflush(stdout), getchar();
}

int main(int count, char **words) {
  CHECK(count == 2);
  strcmp(words[1], "parts") ? mappings() : parts();
}
