// Loads a build of lua_host.c that is a library, and runs its `main`. usage: loader LIBRARY SCRIPT [ARGS...]
#include <dlfcn.h>
#include <stdio.h>

int main(int count, char **values) {
  void *library = count > 1 ? dlopen(values[1], RTLD_NOW) : NULL;
  if (!library) {
    fprintf(stderr, "loader: %s\n", count > 1 ? dlerror() : "no library");
    return 2;
  }
  int (*run)(int, char **) = dlsym(library, "main");
  return run(count - 1, values + 1);
}
