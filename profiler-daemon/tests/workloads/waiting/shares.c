/* For each number that it reads, the main thread goes round for that many seconds: it computes, sleeps, waits
 * for a lock and reads a pipe. Then it prints the seconds that each took, and how many of those were off the CPU.
 * With an argument it only reads the pipe, from two places, and its waits are microseconds long. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "../spin.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int orders[2], answers[2];
static double wall[4], off[4];

static double wall_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

/* Grows while this thread is off the CPU, but also while a hypervisor pauses the CPU that it holds. */
static double unused_seconds(void) { return wall_seconds() - thread_seconds(); }

/* Grows only while this thread waits for a CPU, so it is exact for code that never blocks. */
static double run_delay(void) {
    double nanos;
    FILE *file = fopen("/proc/thread-self/schedstat", "r");
    if (!file || fscanf(file, "%*f %lf", &nanos) != 1) _exit(1);
    fclose(file);
    return nanos * 1e-9;
}

#define SEND(pipe, byte) if (write((pipe)[1], &(char){byte}, 1) != 1) _exit(1)
#define RECEIVE(pipe) ({ char byte_; if (read((pipe)[0], &byte_, 1) != 1) _exit(1); byte_; })
#define TIMED(index, call, off_clock) do { \
    wall[index] -= wall_seconds(), off[index] -= off_clock(); \
    call; \
    off[index] += off_clock(), wall[index] += wall_seconds(); \
} while (0)

static FRAME void compute(void) { spin(0.02); STAY(); }
static FRAME void doze(void) { usleep(30000); STAY(); }
static FRAME void contend(void) { pthread_mutex_lock(&lock); pthread_mutex_unlock(&lock); STAY(); }
static FRAME void receive(void) { SEND(orders, 'p'); RECEIVE(answers); }
static FRAME void brief(void) { SEND(orders, 20); RECEIVE(answers); }
static FRAME void longer(void) { SEND(orders, 80); RECEIVE(answers); }

static FRAME void *partner(void *unused) {
    pthread_setname_np(pthread_self(), "partner");
    for (;;) {
        char order = RECEIVE(orders);
        if (order == 'l') pthread_mutex_lock(&lock);
        else if (order == 'p') usleep(40000);
        else for (double end = wall_seconds() + order * 1e-6; wall_seconds() < end;) {}
        SEND(answers, 0);
        if (order == 'l') usleep(10000), pthread_mutex_unlock(&lock);
    }
    return unused;
}

static FRAME void *idle_forever(void *unused) {
    pthread_setname_np(pthread_self(), "idler");
    SEND(answers, 0);
    for (;;) pause();
    return unused;
}

int main(int argc, char **argv) {
    pthread_t thread;
    if (pipe(orders) || pipe(answers)) return 1;
    if (pthread_create(&thread, NULL, partner, argv) || pthread_create(&thread, NULL, idle_forever, NULL)) return 1;
    RECEIVE(answers);
    for (double seconds; scanf("%lf", &seconds) == 1; fflush(stdout)) {
        for (int index = 0; index < 4; index++) wall[index] = off[index] = 0;
        for (double end = wall_seconds() + seconds; wall_seconds() < end;) {
            if (argc > 1) {
                TIMED(0, brief(), unused_seconds);
                TIMED(1, longer(), unused_seconds);
                continue;
            }
            TIMED(0, compute(), run_delay);
            TIMED(1, doze(), unused_seconds);
            SEND(orders, 'l');
            RECEIVE(answers);
            TIMED(2, contend(), unused_seconds);
            TIMED(3, receive(), unused_seconds);
        }
        for (int index = 0; index < 8; index++) printf("%f%c", (index < 4 ? wall : off)[index % 4], index < 7 ? ' ' : '\n');
    }
}
