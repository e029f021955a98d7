/* Preloaded, it keeps the file `heap` at the number of bytes that the process has allocated and not freed. */
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static void *report(void *unused) {
    for (int file = open("heap", O_WRONLY | O_CREAT | O_CLOEXEC, 0644);; usleep(250000)) {
        struct mallinfo2 heap = mallinfo2();
        char text[32];
        if (pwrite(file, text, sprintf(text, "%020zu", heap.uordblks + heap.hblkhd), 0) < 0) return unused;
    }
}

__attribute__((constructor)) static void start(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, report, NULL);
}
