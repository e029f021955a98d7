/* Spends a fifth of its time in one stack, and the rest all over 16 million others. */
#include <stdlib.h>
#include "../spin.h"

typedef void Step(unsigned path, int left);
static Step *const STEPS[4];

static FRAME void leaf(void) { for (volatile int turn = 0; turn < 3000; turn++) {} }

#define STEP(name) \
    FRAME void name(unsigned path, int left) { \
        if (left) STEPS[path & 3](path >> 2, left - 1); else leaf(); \
        STAY(); \
    }
STEP(a) STEP(b) STEP(c) STEP(d)
static Step *const STEPS[4] = {a, b, c, d};

FRAME void scattered(void) { REPEAT_FOR(0.04) for (int turn = 0; turn < 30; turn++) a(random(), 12); }
FRAME void hot(void) { REPEAT_FOR(0.01) for (int turn = 0; turn < 30; turn++) leaf(); }

int main(void) {
    for (int round = 0; round < 160; round++) { scattered(); hot(); }
    return 0;
}
