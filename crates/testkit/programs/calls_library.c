// Loads a library once sampling is under way, and calls its `run`. usage: calls_library LIBRARY
#include "common.h"

int main(int count, char **arguments) {
  CHECK(count == 2);
  burn(20 * MS);
  void *library = dlopen(arguments[1], RTLD_NOW);
  CHECK(library);
  ((void (*)(void))dlsym(library, "run"))();
}
