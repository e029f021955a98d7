/* switching TURNS SECONDS: two threads on one CPU take turns, each TURNS rounds of a loop long, for that long.
 * It prints their switches per second in the best tenth of a second: whatever else the machine does can only slow it. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static int there[2], back[2];
static long turns;

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

static void take_turn(int from, int to) {
    char byte;
    if (read(from, &byte, 1) != 1) exit(1);
    for (long turn = 0, sum = 1; turn < turns; turn++) __asm__ volatile("imul %0, %0" : "+r"(sum));
    if (write(to, &byte, 1) != 1) exit(1);
}

static void *partner(void *unused) {
    for (;;) take_turn(there[0], back[1]);
    return unused;
}

int main(int argc, char **argv) {
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(sched_getcpu(), &cpus);
    if (argc != 3 || sched_setaffinity(0, sizeof cpus, &cpus)) return 1;
    /* A batch thread does not preempt the one that wakes it, so each turn is one switch. */
    if (sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0})) return 1;
    turns = atol(argv[1]);
    pthread_t thread;
    if (pipe(there) || pipe(back) || write(back[1], "", 1) != 1) return 1;
    if (pthread_create(&thread, NULL, partner, NULL)) return 1;
    double best = 0;
    for (double began, end = seconds() + atof(argv[2]); (began = seconds()) < end;) {
        long taken = 0;
        for (; seconds() - began < 0.1; taken += 200) {
            for (int round = 0; round < 100; round++) take_turn(back[0], there[1]);
        }
        double rate = taken / (seconds() - began);
        if (rate > best) best = rate;
    }
    printf("%f\n", best);
}
