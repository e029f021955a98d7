/* Runs a.so and b.so, two builds of plugin.c, in turn at one address. Only `via_a` calls the first, and only
 * `via_b` the second. It carries out one command a line, and answers each:
 *   a S, b S    loads that library unless it is loaded, runs it for S seconds, and tells its address
 *   deep S      runs a.so below 16 KiB of stack
 *   children N  has N children, one after another, run both libraries
 *   map N       maps executable memory N times
 *   threads N   starts N threads that wait
 *   release     ends them
 *   churn N     has N children exit, exec, unmap their code or be killed, each at a random moment
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
#include "../spin.h"

static void *library;
static void (*run)(double seconds);
static char loaded;
static sem_t released;

static void load(char name) {
    char path[] = {'.', '/', name, '.', 's', 'o', 0};
    if (loaded == name) return;
    if (library) dlclose(library);
    if (!(library = dlopen(path, RTLD_NOW)) || !(run = dlsym(library, "run"))) abort();
    loaded = name;
}

FRAME void via_a(double seconds) { load('a'); run(seconds); STAY(); }
FRAME void via_b(double seconds) { load('b'); run(seconds); STAY(); }

FRAME void deep(double seconds) {
    char room[16 << 10] = {0};
    via_a(seconds);
    __asm__ volatile("" :: "r"(room) : "memory");
}

FRAME void *alternate(void *unused) {
    for (;;) via_a(0.001), via_b(0.001);
    return unused;
}

static void *wait_for_release(void *unused) {
    while (sem_wait(&released)) {}
    return unused;
}

static void leave(int signal) { _exit(signal); }

/* Ends the process in one of several ways, under a thread that is anywhere in its work. */
static void interrupt(int way) {
    pthread_t thread;
    signal(SIGSEGV, leave);
    pthread_create(&thread, NULL, alternate, NULL);
    usleep(rand() % 20000);
    if (way == 1) execl("./successor", "successor", "0.003", NULL);
    if (way == 2) raise(SIGKILL);
    if (way == 3) munmap((void *)((uintptr_t)run & ~4095ul), 4096), usleep(2000);
    _exit(0);
}

int main(void) {
    static pthread_t threads[256];
    char line[64], command[16];
    int thread_count = 0;
    cpu_set_t cpus = {0};
    CPU_SET(sched_getcpu(), &cpus);
    sem_init(&released, 0, 0);
    for (double value = 0; fgets(line, sizeof line, stdin) && sscanf(line, "%15s %lf", command, &value);) {
        if (!strcmp(command, "a")) via_a(value);
        if (!strcmp(command, "b")) via_b(value);
        if (!strcmp(command, "deep")) deep(value);
        /* Each CPU has its own buffer of records. */
        if (!strcmp(command, "map")) sched_setaffinity(0, sizeof cpus, &cpus);
        for (int turn = 0; turn < value; turn++) {
            if (!strcmp(command, "map")) {
                munmap(mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096);
            } else if (!strcmp(command, "threads")) {
                pthread_create(&threads[thread_count++], NULL, wait_for_release, NULL);
            } else if (!strcmp(command, "children")) {
                if (!fork()) via_a(0.001), via_b(0.001), _exit(0);
                wait(NULL);
            } else if (!strcmp(command, "churn")) {
                srand(turn);
                if (!fork()) interrupt(turn % 4);
                wait(NULL);
            }
        }
        if (!strcmp(command, "release")) {
            for (int index = 0; index < thread_count; index++) sem_post(&released);
            while (thread_count) pthread_join(threads[--thread_count], NULL);
        }
        dprintf(1, "%p\n", run);
    }
    return 0;
}
