// Loads, runs and unloads each library in turn. usage: plugins [mv FROM TO | rm FILE | cd FOLDER | LIBRARY]...
#include "common.h"

int main(int count, char **words) {
  for (int at = 1; at < count; at++) {
    if (!strcmp(words[at], "mv")) {
      CHECK(rename(words[at + 1], words[at + 2]) == 0), at += 2;
    } else if (!strcmp(words[at], "rm")) {
      CHECK(unlink(words[++at]) == 0);
    } else if (!strcmp(words[at], "cd")) {
      CHECK(chdir(words[++at]) == 0);
    } else {
      void *library = dlopen(words[at], RTLD_NOW);
      CHECK(library);
      long (*work)(long) = (long (*)(long))dlsym(library, "work");
      printf("truth %d %ld\ntruth address%d %lu\n", at, work(300), at, (unsigned long)work);
      dlclose(library);
    }
  }
}
