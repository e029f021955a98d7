/* Spends time in signal handlers: a plain one, one inside another, and both again on a signal stack. */
#include <signal.h>
#include <stdlib.h>
#include "../spin.h"

FRAME void second_handler(int number) { (void)number; spin(0.15); STAY(); }
FRAME void first_handler(int number) { (void)number; spin(0.15); raise(SIGUSR2); STAY(); }

static void handle(int flags) {
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = first_handler, .sa_flags = flags}, NULL);
    sigaction(SIGUSR2, &(struct sigaction){.sa_handler = second_handler, .sa_flags = flags}, NULL);
}

FRAME void on_own_stack(void) { handle(0); raise(SIGUSR1); STAY(); }

FRAME void on_signal_stack(void) {
    sigaltstack(&(stack_t){.ss_sp = malloc(1 << 17), .ss_size = 1 << 17}, NULL);
    handle(SA_ONSTACK);
    raise(SIGUSR1);
    STAY();
}

/* The signal arrives at a function's first byte. The byte before that is another function's. */
FRAME void fault_handler(int number) { (void)number; spin(0.15); _Exit(0); }
#ifdef __x86_64__
__attribute__((naked)) FRAME void faults_at_once(void) { __asm__("ud2"); }
#else
FRAME void faults_at_once(void) __attribute__((target("branch-protection=none")));
void faults_at_once(void) { __asm__(".inst 0"); }
#endif

int main(void) {
    on_own_stack();
    on_signal_stack();
    signal(SIGILL, fault_handler);
    faults_at_once();
    return 1;
}
