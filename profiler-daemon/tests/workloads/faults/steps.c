/* For each number N on its input, spins in step_N > inlined_N, and prints `ready`. Each step's frames are new. */
#include <stdio.h>
#include "../spin.h"

#define STEP(n) \
    static inline __attribute__((always_inline)) void inlined_##n(void) { spin(0.1 + n * 1e-6); STAY(); } \
    FRAME void step_##n(void) { inlined_##n(); STAY(); }
STEP(0) STEP(1) STEP(2) STEP(3) STEP(4) STEP(5)

int main(void) {
    void (*steps[])(void) = {step_0, step_1, step_2, step_3, step_4, step_5};
    for (unsigned n; scanf("%u", &n) == 1 && n < 6;) {
        steps[n]();
        dprintf(1, "ready\n");
    }
    return 0;
}
