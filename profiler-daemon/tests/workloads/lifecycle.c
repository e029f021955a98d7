/* Lives in the way that argv[1] names, once a line has come. What follows argv[1] is a program to run. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
#include "spin.h"

static char **program;

FRAME void before_exec(void) { spin(0.3); STAY(); }
FRAME void in_parent(void) { spin(0.3); STAY(); }
FRAME void in_child(void) { spin(0.4); STAY(); }

FRAME void *replace(void *unused) {
    before_exec();
    execv(program[0], program);
    return unused;
}

FRAME void *survivor(void *main_thread) {
    pthread_join((pthread_t)main_thread, NULL);
    spin(0.4);
    printf("%d\n", gettid());
    fflush(stdout);
    getchar();
    return NULL;
}

/* Runs the program 200 times, and prints the CPU time of those runs. */
static void repeat(void) {
    struct rusage usage;
    for (int run = 0; run < 200; run++) {
        if (vfork() == 0) _exit(execv(program[0], program));
        wait(NULL);
    }
    getrusage(RUSAGE_CHILDREN, &usage);
    printf("%f\n", usage.ru_utime.tv_sec + usage.ru_stime.tv_sec + (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) * 1e-6);
}

int main(int argc, char **argv) {
    pthread_t thread;
    if (argc < 2 || getchar() != '\n') return 2;
    program = argv + 2;
    if (!strcmp(argv[1], "repeat")) {
        repeat();
    } else if (!strcmp(argv[1], "exec")) {
        replace(NULL);
    } else if (!strcmp(argv[1], "thread-exec")) {
        pthread_create(&thread, NULL, replace, NULL);
        pthread_join(thread, NULL);
    } else if (!strcmp(argv[1], "fork")) {
        pid_t child = fork();
        if (child == 0) {
            in_child();
            _exit(0);
        }
        in_parent();
        wait(NULL);
        printf("%d\n", child);
    } else if (!strcmp(argv[1], "main-exits")) {
        in_parent();
        pthread_create(&thread, NULL, survivor, (void *)pthread_self());
        pthread_exit(NULL);
    }
    STAY();
    return 0;
}
