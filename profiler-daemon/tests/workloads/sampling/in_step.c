/* Goes through four functions argv[1] times a second by the clock, each for a quarter of the time, until it
 * has used argv[2] seconds. */
#include <stdlib.h>
#include "../spin.h"

static long cycle;

static inline int quarter(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (now.tv_sec * 1000000000 + now.tv_nsec) % cycle * 4 / cycle;
}

FRAME void first(void) { while (quarter() == 0) STAY(); }
FRAME void second(void) { while (quarter() == 1) STAY(); }
FRAME void third(void) { while (quarter() == 2) STAY(); }
FRAME void fourth(void) { while (quarter() == 3) STAY(); }

int main(int argc, char **argv) {
    cycle = 1000000000 / atoi(argv[1]);
    REPEAT_FOR(atof(argv[2])) { first(); second(); third(); fourth(); }
    return 0;
}
