/* For half a second, 50 threads sleep for a millisecond at a time. */
#include <pthread.h>
#include <unistd.h>

static void *napper(void *unused) {
    for (;;) usleep(1000);
    return unused;
}

int main(void) {
    pthread_t thread;
    for (int count = 0; count < 50; count++) {
        if (pthread_create(&thread, NULL, napper, NULL)) return 1;
    }
    usleep(500000);
    return 0;
}
