/* Causes page faults or context switches as fast as it can: seven in heavy, three in light, and over again, so
 * a sampler with a fixed period may see only one of them. Each line of input is "WHAT SECONDS", and the answer is
 * how many such events the kernel has counted for it. "stack PAGES" grows the stack by so many pages instead. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>
#include "spin.h"

enum { PAGE = 4096, ROUNDS = 20 };

static volatile char *memory, *next_page;
static int there[2], back[2];

static void touch_page(void) {
    *next_page = 1;
    next_page += PAGE;
}

/* Both threads are on one CPU, so each leaves it once. */
static void switch_once(void) {
    char byte = 0;
    if (write(there[1], &byte, 1) != 1 || read(back[0], &byte, 1) != 1) exit(1);
}

static FRAME void *partner(void *unused) {
    for (char byte; read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1;) {}
    return unused;
}

FRAME void heavy(void (*event)(void)) { for (int i = 0; i < 7; i++) event(); STAY(); }
FRAME void light(void (*event)(void)) { for (int i = 0; i < 3; i++) event(); STAY(); }

FRAME void descend(int pages) {
    volatile char frame[PAGE];
    frame[0] = 1;
    if (pages > 1) descend(pages - 1);
    frame[1] = frame[0];
}

static long counted(int switches) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return switches ? usage.ru_nvcsw + usage.ru_nivcsw : usage.ru_minflt + usage.ru_majflt;
}

int main(void) {
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(sched_getcpu(), &cpus);
    pthread_t thread;
    memory = mmap(NULL, 10 * ROUNDS * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (sched_setaffinity(0, sizeof cpus, &cpus) || pipe(there) || pipe(back)) return 1;
    if (memory == MAP_FAILED || pthread_create(&thread, NULL, partner, NULL)) return 1;
    madvise((void *)memory, 10 * ROUNDS * PAGE, MADV_NOHUGEPAGE);

    char what[32];
    for (double amount; scanf("%31s %lf", what, &amount) == 2;) {
        int switches = !strcmp(what, "context-switches");
        long before = counted(switches);
        if (!strcmp(what, "stack")) {
            descend(amount);
        } else {
            REPEAT_FOR(amount) {
                next_page = memory;
                for (int round = 0; round < ROUNDS; round++) {
                    heavy(switches ? switch_once : touch_page);
                    light(switches ? switch_once : touch_page);
                }
                madvise((void *)memory, 10 * ROUNDS * PAGE, MADV_DONTNEED);
            }
        }
        printf("%ld\n", counted(switches) - before);
        fflush(stdout);
    }
    return 0;
}
