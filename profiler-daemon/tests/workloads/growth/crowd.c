/* crowd processes|threads: for each number on its input, starts that many which sleep, and prints `ready`.
 * For 0 it starts one that spends half a second in `latecomer`. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>
#include "../spin.h"

static FRAME void *sleeper(void *unused) { for (;;) pause(); return unused; }
static FRAME void *latecomer(void *unused) { spin(0.5); STAY(); return unused; }

static void start(int is_thread, void *(*run)(void *)) {
    if (is_thread) {
        pthread_t thread;
        pthread_attr_t small;
        pthread_attr_init(&small);
        pthread_attr_setstacksize(&small, 64 << 10);
        if (pthread_create(&thread, &small, run, NULL)) exit(1);
        if (run == latecomer) pthread_join(thread, NULL);
        return;
    }
    pid_t parent = getpid(), child = fork();
    if (child < 0) exit(1);
    if (child == 0) {
        /* No signal comes for a parent that has ended already. */
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (getppid() == parent) run(NULL);
        _exit(0);
    }
    if (run == latecomer) waitpid(child, NULL, 0);
}

int main(int argc, char **argv) {
    int is_thread = argc > 1 && argv[1][0] == 't';
    for (int count; scanf("%d", &count) == 1; dprintf(1, "ready\n")) {
        if (count == 0) start(is_thread, latecomer);
        while (count-- > 0) start(is_thread, sleeper);
    }
    return 0;
}
