/* Runs code that has no symbol and lies behind one without a size, then code behind a label in a function. */
#include "../spin.h"

__asm__(".text\n"
        ".type innocent, @function\n"
        "innocent: ret\n"
        ".Lnameless: dec %rdi; jnz .Lnameless; ret\n"
        ".type labelled, @function\n"
        "labelled: nop\n"
        ".type second_entry, @function\n"
        "second_entry: nop\n"
        "label: nop\n"
        "1: dec %rdi; jnz 1b; ret\n"
        ".size labelled, . - labelled\n");
void nameless(long turns) __asm__(".Lnameless");
void labelled(long turns);

FRAME void call_nameless(void) { REPEAT_FOR(0.2) nameless(500000); }
FRAME void call_labelled(void) { REPEAT_FOR(0.2) labelled(500000); }

int main(void) {
    call_nameless();
    call_labelled();
    STAY();
    return 0;
}
