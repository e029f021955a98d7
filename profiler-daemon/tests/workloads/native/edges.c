/* Functions so short that most samples fall in a prologue or an epilogue. Each has only one caller. */
#include "../spin.h"

static volatile int total;

FRAME void left_3(void) { total += 1; }
FRAME void left_2(void) { left_3(); total += 2; }
FRAME void left_1(void) { left_2(); total += 3; }
FRAME void right_3(void) { total += 4; }
FRAME void right_2(void) { right_3(); total += 5; }
FRAME void right_1(void) { right_2(); total += 6; }

int main(void) {
    REPEAT_FOR(0.4) {
        for (int turn = 0; turn < 20000; turn++) { left_1(); right_1(); }
    }
    return 0;
}
