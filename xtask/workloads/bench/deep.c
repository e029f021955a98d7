/* deep SECONDS [FRAME_BYTES [MORE_BYTES]]: spins below 100 frames. Then it writes to ./paused how long it
 * stood still as a rule when it was interrupted, in nanoseconds, and the seconds of CPU time that it used. */
#include <alloca.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { FRAMES = 100, LEAST_NANOS = 1500, MOST_NANOS = 1 << 18, BIN_NANOS = 8 };
static unsigned pauses[MOST_NANOS / BIN_NANOS], count;

static int64_t nanos(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

__attribute__((noinline)) static void spin(int64_t length) {
    int64_t last = nanos(CLOCK_MONOTONIC);
    for (int64_t end = last + length, now; last < end; last = now) {
        now = nanos(CLOCK_MONOTONIC);
        if (now - last >= LEAST_NANOS && now - last < MOST_NANOS) pauses[(now - last) / BIN_NANOS]++, count++;
    }
}

__attribute__((noinline)) static void nest(int frames, size_t bytes, int64_t length) {
    char *locals = memset(alloca(bytes), 1, bytes);
    if (frames > 1) nest(frames - 1, bytes, length);
    else spin(length);
    __asm__ volatile("" ::"r"(locals) : "memory");
}

int main(int argc, char **argv) {
    char *more = alloca(argc > 3 ? atol(argv[3]) : 0);
    __asm__ volatile("" ::"r"(more) : "memory");
    nest(FRAMES, argc > 2 ? atol(argv[2]) : 32, atof(argv[1]) * 1e9);
    unsigned bin = 0;
    for (unsigned below = pauses[0]; below < count / 2;) below += pauses[++bin];
    FILE *report = fopen("paused", "w");
    return !report || fprintf(report, "%u %f\n", bin * BIN_NANOS, nanos(CLOCK_THREAD_CPUTIME_ID) / 1e9) < 0;
}
