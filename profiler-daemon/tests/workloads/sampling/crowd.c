/* Starts argv[1] idle processes, which share its memory to be cheap and end with it. Then it runs the rest of its
 * arguments as one more. */
#define _GNU_SOURCE
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { STACK = 4096 };

static int idle(void *unused) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (;;) pause();
}

int main(int argc, char **argv) {
    int count = atoi(argv[1]), status;
    char *stacks = malloc((size_t)count * STACK);
    int *children = calloc(count, sizeof *children);
    for (int index = 0; index < count; index++) {
        children[index] = clone(idle, stacks + (size_t)(index + 1) * STACK, CLONE_VM | CLONE_FILES | SIGCHLD, NULL);
        if (children[index] < 0) return 1;
    }
    int last = fork();
    if (last == 0) _exit(execv(argv[2], argv + 2));
    waitpid(last, &status, 0);
    for (int index = 0; index < count; index++) kill(children[index], SIGKILL), waitpid(children[index], NULL, 0);
    return status != 0;
}
