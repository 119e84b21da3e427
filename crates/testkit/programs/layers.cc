// A program and an allocator that get in each other's way. With -DALLOCATOR it is the allocator's library, whose
// constructor also takes the first place.
#include "sites.h"

extern "C" void *__libc_malloc(size_t), __libc_free(void *), library_release(void *), library_start();

#ifdef ALLOCATOR
extern "C" void *malloc(size_t size) { return __libc_malloc(size); }
extern "C" void free(void *block) { __libc_free(block); }
extern "C" void *calloc(size_t count, size_t size) { return memset(kept(malloc(count * size)), 0, count * size); }
void *operator new(size_t size) { return malloc(size); }
void operator delete(void *block) noexcept { free(block); }
void operator delete(void *block, size_t) noexcept { operator delete(block); }
void library_release(void *block) { free(block); }

static pthread_t worker;
static pthread_barrier_t turn;

extern "C" KEEP void *early_thread(void *unused) {
  free(kept(malloc(1)));
  pthread_barrier_wait(&turn), pthread_barrier_wait(&turn);
  USE(malloc(700));
  TRUTH(700, 700);
  return unused;
}

__attribute__((constructor)) static void begin() {
  pthread_barrier_init(&turn, nullptr, 2), pthread_create(&worker, nullptr, early_thread, nullptr), pthread_barrier_wait(&turn);
}

void library_start() { pthread_barrier_wait(&turn), pthread_join(worker, nullptr); }
#else
// The usual lazy wrapper, which recurses for ever if its first call comes from a failed lookup.
extern "C" void free(void *block) {
  static void (*next)(void *);
  if (!next) next = (void (*)(void *))dlsym(RTLD_NEXT, "free");
  next(block);
}

// The allocator's sized delete has to come here.
KEEP void *operator new(size_t size) { return (char *)malloc(size + 16) + 16; }
KEEP void operator delete(void *block) noexcept { free((char *)block - 16); }

extern "C" KEEP void site() {
  operator delete(kept(operator new(84)), 84);
  library_release(kept(malloc(1000)));
  TRUTH(1100, 0);
}

extern "C" KEEP void zeroed() { USE(calloc(30, 100)); }

int main() { library_start(), site(), zeroed(); }
#endif
