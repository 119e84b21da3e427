// Allocates from 1,024 stacks of very long names, which make about 11 MB of folded stacks. It ends with its input.
#include "sites.h"

#define TEN(text) text text text text text text text text text text
#define TURN(name)                                                \
  KEEP void name(unsigned path, int depth) {                      \
    if (depth == 0) USE(malloc(8));                               \
    else (path & 1 ? left : right)(path >> 1, depth - 1);         \
    NO_TAIL_CALL();                                               \
  }

void left(unsigned path, int depth) __asm__(TEN(TEN("turn_left_")));
void right(unsigned path, int depth) __asm__(TEN(TEN("turn_right")));
TURN(left)
TURN(right)

int main(void) {
  for (unsigned path = 0; path < 1024; path++) left(path, 10);
  getchar();
}
