// Two threads whose frames are at known bytes. `at_last` ends in its call, so its return address is the first
// byte of `at_first`, which never leaves that byte.
#include <pthread.h>
#include <stdio.h>

void *at_last(void *), *at_first(void *);

__asm__(".text\n"
        ".globl at_last, at_first\n"
        ".type at_last, @function; .type at_first, @function\n"
        "at_last: .cfi_startproc; sub $8, %rsp; .cfi_def_cfa_offset 16; call forever; .cfi_endproc\n"
        ".size at_last, . - at_last\n"
        "at_first: .cfi_startproc; jmp at_first; .cfi_endproc\n"
        ".size at_first, . - at_first\n");

void forever(void) {
    for (;;) {}
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, at_last, NULL);
    pthread_create(&thread, NULL, at_first, NULL);
    puts(""), fflush(stdout);
    return getchar();
}
