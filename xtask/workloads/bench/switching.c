/* For each line `TURNS SECONDS` on its input, two threads on one CPU take turns for that long, each TURNS rounds of
 * a loop long. It prints their switches per second. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static int there[2], back[2];
static _Atomic long turns;

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

static void take_turn(int from, int to) {
    char byte;
    if (read(from, &byte, 1) != 1) exit(1);
    for (long left = turns, sum = 1; left > 0; left--) __asm__ volatile("imul %0, %0" : "+r"(sum));
    if (write(to, &byte, 1) != 1) exit(1);
}

static void *partner(void *unused) {
    for (;;) take_turn(there[0], back[1]);
    return unused;
}

int main(void) {
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(sched_getcpu(), &cpus);
    if (sched_setaffinity(0, sizeof cpus, &cpus)) return 1;
    /* A batch thread does not preempt the one that wakes it, so each turn is one switch. */
    if (sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0})) return 1;
    pthread_t thread;
    if (pipe(there) || pipe(back) || write(back[1], "", 1) != 1) return 1;
    if (pthread_create(&thread, NULL, partner, NULL)) return 1;
    long wanted;
    for (double length; scanf("%ld %lf", &wanted, &length) == 2; fflush(stdout)) {
        turns = wanted;
        double began = seconds();
        long taken = 0;
        for (; seconds() - began < length; taken += 200) {
            for (int round = 0; round < 100; round++) take_turn(back[0], there[1]);
        }
        printf("%f\n", taken / (seconds() - began));
    }
}
