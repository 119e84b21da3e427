// Passes blocks to and from a library that it opens with RTLD_DEEPBIND. With -DPLUGIN it is that library, plugin.so.
// usage: deepbind now|lazy
#include "sites.h"

#ifdef PLUGIN
KEEP __attribute__((constructor)) void in_constructor(void) {
  USE(malloc(111));
  TRUTH(111, 111);
}

KEEP void take(void *block) { free(block); }

KEEP void *give(void) { return kept(malloc(1000)); }

KEEP void within(void) {
  free(kept(calloc(10, 100)));
  USE(realloc(kept(malloc(1000)), MIB));
  TRUTH(2000 + MIB, MIB);
}
#else
KEEP void handed_over(void (*take)(void *)) {
  // All are live at once, since an address that is used again would give a missed free away.
  static void *blocks[100];
  for (int index = 0; index < 100; index++) blocks[index] = malloc(5000);
  for (int index = 1; index < 100; index++) take(blocks[index]);
  TRUTH(500000, 5000);
}

int main(int count, char **words) {
  CHECK(count == 2);
  void *plugin = dlopen("./plugin.so", RTLD_DEEPBIND | (strcmp(words[1], "now") ? RTLD_LAZY : RTLD_NOW));
  CHECK(plugin);
  void *(*give)(void) = dlsym(plugin, "give");
  void (*within)(void) = dlsym(plugin, "within");
  USE(give());
  free(give());
  heap_truth("give", 2000, 1000);
  within();
  handed_over(dlsym(plugin, "take"));
}
#endif
