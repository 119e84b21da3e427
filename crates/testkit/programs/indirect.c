// One call through a pointer, which reaches `often` for three times as long as `seldom`.
#include "common.h"

BURNER(often)
BURNER(seldom)

KEEP void dispatch(void (*callee)(long), long milliseconds) {
  callee(milliseconds);
  NO_TAIL_CALL();
}

int main(void) {
  dispatch(often, 150);
  dispatch(seldom, 50);
}
