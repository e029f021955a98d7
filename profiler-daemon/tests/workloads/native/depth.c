/* Long stacks. Usage: depth recurse FRAMES [SECONDS] | sparse | tls */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include "../spin.h"

static double seconds = 0.3;

/* Each frame takes between 64 and 128 bytes. */
FRAME void recurse(int frames) {
    volatile char used[56];
    used[0] = 0;
    if (frames > 1) recurse(frames - 1); else spin(seconds);
    used[1] = used[0];
}

/* The pages in the middle of this frame are never touched, so the kernel has none to copy. */
FRAME void sparse(void) {
    volatile char untouched[300 << 10];
    untouched[0] = 0;
    spin(0.3);
    untouched[1] = untouched[0];
}

/* It lies between a thread's stack and its control block, and is larger than any copy. */
__thread volatile char huge_tls[2 << 20];

FRAME void *with_tls(void *unused) {
    huge_tls[0] = 1;
    recurse(50);
    STAY();
    return unused;
}

int main(int argc, char **argv) {
    pthread_t thread;
    if (argc == 4) seconds = atof(argv[3]);
    if (argc >= 3) recurse(atoi(argv[2]));
    else if (!strcmp(argv[1], "sparse")) sparse();
    else if (pthread_create(&thread, NULL, with_tls, NULL) || pthread_join(thread, NULL)) return 1;
    STAY();
    return 0;
}
