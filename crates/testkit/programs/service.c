// Does as it is told on standard input, and says "done" after each line, until that ends.
#include "common.h"

static void *volatile blocks[1 << 16];
static long block_count;

BURNER(first)
BURNER(second)

KEEP void keep(long count) {
  while (count--) blocks[block_count++] = malloc(1000);
}

KEEP void churn(long count) {
  for (void *volatile block; count--; free(block)) block = malloc(100);
}

int main(void) {
  char word[16];
  for (long number; scanf("%15s %ld", word, &number) == 2; puts("done"), fflush(stdout)) {
    if (!strcmp(word, "first")) first(number);
    if (!strcmp(word, "second")) second(number);
    if (!strcmp(word, "keep")) keep(number);
    if (!strcmp(word, "churn")) churn(number);
    if (!strcmp(word, "release"))
      while (number--) free(blocks[--block_count]);
  }
  return 7;
}
