// A library to be deleted while it is loaded. Built with -DHOST, it is the program that loads it and waits for its input to end.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef HOST
int main(int count, char **words) {
  void *library = count == 2 ? dlopen(words[1], RTLD_NOW) : NULL;
  if (!library) return 1;
  printf("%lu\n", (unsigned long)dlsym(library, "exported"));
  fflush(stdout);
  return getchar() != EOF;
}
#else
static const char text[] = "a text that only this library has";
const char *pointer = text;
__thread long per_thread;

static __attribute__((noipa)) long hidden(const char *digits) { return strtol(digits, NULL, 0) + STEP; }
long exported(const char *digits) { return hidden(digits) + hidden(pointer) + per_thread; }
#endif
