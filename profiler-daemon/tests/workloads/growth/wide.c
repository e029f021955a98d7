/* For each number on its input, spends that many seconds, and prints `ready`. A fifth goes to one stack, and the
 * rest to 65,536 others. All lie below 100 frames with long names, so they are small in history and large in a reply. */
#include <stdio.h>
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

FRAME void scattered(void) { REPEAT_FOR(0.04) for (int turn = 0; turn < 30; turn++) a(random(), 8); }
FRAME void hot(void) { REPEAT_FOR(0.01) for (int turn = 0; turn < 30; turn++) leaf(); }

FRAME void a_frame_whose_name_is_as_long_as_those_of_a_java_framework(int left, double seconds) {
    if (left) a_frame_whose_name_is_as_long_as_those_of_a_java_framework(left - 1, seconds);
    else for (; seconds > 0; seconds -= 0.05) { scattered(); hot(); }
    STAY();
}

int main(void) {
    for (double seconds; scanf("%lf", &seconds) == 1; dprintf(1, "ready\n"))
        a_frame_whose_name_is_as_long_as_those_of_a_java_framework(99, seconds);
    return 0;
}
