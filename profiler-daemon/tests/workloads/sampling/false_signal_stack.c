/* Runs a fiber on its own signal stack, where the kernel has put no signal frame. */
#include <signal.h>
#include <ucontext.h>

#include "../spin.h"

static char stack[1 << 16];

static void fiber(void) { spin(1.5); }

int main(void) {
    static ucontext_t outside, inside;
    getcontext(&inside);
    inside.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    inside.uc_link = &outside;
    sigaltstack(&inside.uc_stack, 0);
    makecontext(&inside, fiber, 0);
    return swapcontext(&outside, &inside);
}
