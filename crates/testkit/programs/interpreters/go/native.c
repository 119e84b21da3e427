// The C side of native.go.
#include <pthread.h>

#include "_cgo_export.h"

static volatile unsigned long sink = 1;

__attribute__((noinline)) void c_work(int rounds) {
    for (int i = 0; i < rounds; i++) sink = sink * sink % 1000003 + 1;
}

// The array makes the unwind tables use the frame pointer, which the walk must bring through Go's frames.
__attribute__((noinline)) void c_relay(int depth, int rounds) {
    volatile char room[depth + 1];
    room[0] = 1;
    calledBack(depth, rounds);
    sink += room[0];
}

static void *c_thread(void *rounds) {
    c_relay(0, *(int *)rounds);
    sink++;
    return NULL;
}

void c_in_thread(int rounds) {
    pthread_t thread;
    pthread_create(&thread, NULL, c_thread, &rounds);
    pthread_join(thread, NULL);
}
