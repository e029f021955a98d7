/* Keeps SVE vectors in its frames, and takes a signal on a signal stack while they are live. */
#pragma GCC target "+sve"
#include <arm_sve.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include "../spin.h"

FRAME void works(void) { spin(0.15); STAY(); }

/* The frame's size depends on the length of a vector. */
FRAME long spills(void) {
    svint64_t kept = svindex_s64(0, 3);
    __asm__ volatile("" : "+w"(kept));
    works();
    return svaddv(svptrue_b64(), kept);
}

FRAME void handler(int number) { (void)number; spin(0.15); _Exit(0); }

/* A system call would discard the vectors, so the signal is a fault's. */
FRAME void faults(void) { __asm__ volatile("index z0.d, #1, #1; .inst 0" ::: "v0"); }

int main(int count, char **arguments) {
    int bytes = atoi(arguments[count - 1]);
    if ((prctl(PR_SVE_SET_VL, bytes) & PR_SVE_VL_LEN_MASK) != bytes) return 2;
    spills();
    sigaltstack(&(stack_t){.ss_sp = malloc(1 << 17), .ss_size = 1 << 17}, NULL);
    sigaction(SIGILL, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, NULL);
    faults();
    return 1;
}
