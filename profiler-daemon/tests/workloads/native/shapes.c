/* Frames that are hard to leave. The argument chooses one. */
#include <alloca.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>
#include "../spin.h"

#define ESCAPE(pointer) __asm__ volatile("" : : "r"(pointer) : "memory")

/* Without padding, the return address of this call is the first byte of `neighbour`. */
FRAME __attribute__((noreturn)) void never_returns(void) { spin(0.2); exit(0); }
FRAME void ends_in_call(void) { char room[200]; ESCAPE(room); never_returns(); }
FRAME void neighbour(void) { STAY(); }

FRAME void with_alloca(int bytes) { ESCAPE(alloca(bytes)); spin(0.2); STAY(); }
FRAME void realigned(int bytes) { _Alignas(256) char room[256]; ESCAPE(room); with_alloca(bytes); STAY(); }

/* With all three of these, GCC keeps the frame's address in memory, and its CFI is an expression. */
FRAME void realigned_with_alloca(int a, int b, int c, int d, int e, int f, int on_stack) {
    _Alignas(64) char room[64];
    ESCAPE(room);
    ESCAPE(alloca(a + b + c + d + e + f));
    realigned(on_stack);
    STAY();
}

FRAME void fiber(void) { spin(0.2); STAY(); }

FRAME void run_fiber(void) {
#ifdef __GLIBC__
    ucontext_t here, there;
    getcontext(&there);
    there.uc_stack = (stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16};
    there.uc_link = &here;
    makecontext(&there, fiber, 0);
    swapcontext(&here, &there);
#endif
}

FRAME void read_clock(void) {
    struct timespec now;
    REPEAT_FOR(0.3) {
        for (int turn = 0; turn < 5000; turn++) clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    }
}

/* Build with -fno-builtin, so that the call stays. */
FRAME void call_import(void) {
    REPEAT_FOR(0.4) {
        for (int turn = 0; turn < 50000; turn++) ESCAPE(labs(turn));
    }
}

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "noreturn")) ends_in_call();
    if (!strcmp(argv[1], "realigned")) realigned_with_alloca(argc, argc, argc, argc, argc, argc, argc * 999);
    if (!strcmp(argv[1], "fiber")) run_fiber();
    if (!strcmp(argv[1], "vdso")) read_clock();
    if (!strcmp(argv[1], "plt")) call_import();
    STAY();
    return 0;
}
