/* Spends a known amount of CPU time, so that a test knows how many samples to expect. */
#include <time.h>

/* The function keeps its own frame and its own name. */
#define FRAME __attribute__((noinline, noclone))
/* Put after a call, it keeps the call from becoming a jump. */
#define STAY() __asm__ volatile("" ::: "memory")

static inline double thread_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

/* Repeats the statement that follows until this thread has used that much more CPU time. */
#define REPEAT_FOR(seconds) for (double until_ = thread_seconds() + (seconds); thread_seconds() < until_;)

__attribute__((unused)) static FRAME void spin(double seconds) {
    REPEAT_FOR(seconds) {
        for (volatile int turn = 0; turn < 50000; turn++) {}
    }
}
