// Causes known numbers of page faults and context switches, and uses known amounts of CPU time.
#include "common.h"

#include <sys/resource.h>

static inline __attribute__((always_inline)) long touch(long pages) {
  long size = sysconf(_SC_PAGESIZE);
  volatile char *memory = mmap(0, pages * size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(memory != MAP_FAILED);
  madvise((void *)memory, pages * size, MADV_NOHUGEPAGE);
  for (long page = 0; page < pages; page++) {
    memory[page * size] = 1;
    spin(20000);
  }
  return pages;
}

KEEP long touch_many(void) { return touch(15000); }
KEEP long touch_few(void) { return touch(5000); }
KEEP long touch_in_child(void) { return touch(40); }
KEEP long touch_at_once(void) { return touch(30); }

static long switches(void) {
  struct rusage usage;
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nvcsw + usage.ru_nivcsw;
}

KEEP long nap(void) {
  long before = switches();
  for (int round = 0; round < 100; round++) usleep(1000);
  return switches() - before;
}

KEEP long read_zeros(void) {
  static char buffer[1 << 20];
  int file = open("/dev/zero", O_RDONLY);
  int64_t began = cpu_ns();
  while (cpu_ns() - began < 200 * MS) CHECK(read(file, buffer, sizeof buffer) > 0);
  return cpu_ns() - began;
}

BURNER(heavy)
BURNER(light)

// Each level takes 1 KiB of the stack.
KEEP void descend(int levels, long (*work)(void)) {
  volatile char room[1024];
  room[0] = 0;
  if (levels > 0) descend(levels - 1 + room[0], work);
  else if (work) work();
  else burn(50 * MS);
  NO_TAIL_CALL();
}

int main(int count, char **words) {
  for (int index = 1; index < count; index++) {
    const char *word = words[index];
    if (!strcmp(word, "brief")) {
      truth("touch_at_once", touch_at_once());
      // The stack copies of both processes together overfill a ring of perf's, so the sampler gets time to empty it.
      usleep(200000);
      if (fork() == 0) {
        truth("touch_in_child", touch_in_child());
        _exit(0);
      }
      wait(0);
    } else if (!strcmp(word, "faults")) {
      truth("touch_many", touch_many());
      truth("touch_few", touch_few());
    } else if (!strcmp(word, "time")) {
      heavy(300);
      light(100);
    } else if (!strcmp(word, "nap")) {
      truth("nap", nap());
    } else if (!strcmp(word, "kernel")) {
      truth("read_zeros", read_zeros());
    } else if (!strcmp(word, "deep")) {
      descend(20, NULL);
    } else if (!strcmp(word, "deeper")) {
      descend(200, touch_at_once);
    } else if (!strcmp(word, "wait")) {
      puts("done");
      fflush(stdout);
      CHECK(getchar() == '\n');
    }
  }
}
