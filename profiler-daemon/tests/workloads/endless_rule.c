/* Spins in a function whose CFI says that it is its own caller, with the return address in a register. */
#include <pthread.h>
#include "spin.h"

void own_caller(long turns);
__asm__(".text; .type own_caller, @function; own_caller: .cfi_startproc; .cfi_register %rip, %rbx\n"
        "push %rbx; lea 1f(%rip), %rbx; call 2f\n"
        "1: dec %rdi; jnz 1b; pop %rbx\n"
        "2: ret; .cfi_endproc; .size own_caller, . - own_caller");

static void *run(void *unused) {
    REPEAT_FOR(0.3) own_caller(1000000);
    return unused;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, 0, run, 0);
    return pthread_join(thread, 0);
}
