/* The main thread and one other each sort for a while, which puts the C library amid their stacks. */
#include <pthread.h>
#include <stdlib.h>
#include "../spin.h"

FRAME int compare(const void *a, const void *b) {
    for (volatile int turn = 0; turn < 30; turn++) {}
    return *(const int *)a - *(const int *)b;
}

FRAME void sort(void) {
    int numbers[500];
    REPEAT_FOR(0.2) {
        for (int index = 0; index < 500; index++) numbers[index] = index * 7919 % 503;
        qsort(numbers, 500, sizeof *numbers, compare);
    }
}

FRAME void *worker(void *unused) { sort(); STAY(); return unused; }

int main(void) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, worker, NULL)) return 1;
    sort();
    return pthread_join(thread, NULL);
}
