// Generated code whose perf map is late, stale, dirty or not to be trusted.
// usage: maps at-exit|stale|link|foreign|file PATH   With `file`, that file's lines have 100000000 for the code's address.
#include "common.h"
#include <sys/stat.h>

static const char SPINNER[] = "\x55\x48\x89\xe5\x48\xff\xcf\x75\xfb\x5d\xc3";
static char *const PLACE = (char *)0x100000000;

static void append(const char *path, const char *text, size_t length) {
  int file = open(path, O_WRONLY | O_CREAT | O_APPEND, 0644);
  CHECK(write(file, text, length) == (ssize_t)length);
  close(file);
}

static void run(char *code) {
  for (long began = cpu_ns(); cpu_ns() - began < 200 * MS;) ((void (*)(long))code)(1000000);
}

int main(int count, char **words) {
  char path[64], text[1 << 16];
  const char *line = "100000000 b named\n";
  CHECK(count > 1 && mmap(PLACE, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == PLACE);
  memcpy(PLACE, SPINNER, sizeof SPINNER), memcpy(PLACE + 16, SPINNER, sizeof SPINNER);
  sprintf(path, "/tmp/perf-%d.map", getpid());
  truth("pid", getpid());
  if (!strcmp(words[1], "at-exit")) {
    run(PLACE), append(path, line, strlen(line));
  } else if (!strcmp(words[1], "stale")) {
    struct timespec long_ago[2] = {{.tv_sec = 1000}, {.tv_sec = 1000}};
    append(path, "100000010 b stale\n", 18);
    CHECK(utimensat(AT_FDCWD, path, long_ago, 0) == 0);
    run(PLACE + 16), append(path, line, strlen(line)), run(PLACE);
  } else if (!strcmp(words[1], "link")) {
    append("elsewhere.map", line, strlen(line));
    CHECK(symlink(realpath("elsewhere.map", NULL), path) == 0);
    run(PLACE);
  } else if (!strcmp(words[1], "foreign")) {
    append(path, line, strlen(line));
    CHECK(chown(path, 65534, 65534) == 0);
    run(PLACE);
  } else {
    // A few bytes at a time, so that the reader meets torn lines.
    ssize_t length = read(open(words[2], O_RDONLY), text, sizeof text);
    for (ssize_t at = 0; at < length; at += 7) append(path, text + at, length - at < 7 ? length - at : 7), ((void (*)(long))PLACE)(5000000);
    run(PLACE);
  }
}
