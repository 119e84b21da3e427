// The code that `announcing.cc` loads. OUTER and INNER name its functions, and ROOM sets the size of their frames.
typedef void Callback(long);

static inline __attribute__((always_inline)) void count_down(long rounds) {
  for (; rounds > 0; rounds--) __asm__ volatile("");  // hot
}

static __attribute__((noipa)) void INNER(Callback *callback, long value, long rounds) {
  volatile char room[ROOM];
  room[0] = 0;
  count_down(rounds);
  if (callback) callback(value);  // calls back
  room[1] = room[0];
}

// It keeps rubbish in the frame pointer.
void OUTER(Callback *callback, long value, long rounds) {
  __asm__ volatile("mov $77, %%ebp" ::: "rbp");
  INNER(callback, value, rounds);
  __asm__ volatile("");
}
