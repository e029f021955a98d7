/* A target for the web page. Each line of input is "HEAVY LIGHT DEPTH": it spends so many seconds in heavy
 * and in light, that many pairs of calls down, and answers with a line. argv[1] becomes its thread's name. */
#include <stdio.h>
#include <sys/prctl.h>
#include "spin.h"

static inline __attribute__((always_inline)) void helper(double seconds) { spin(seconds); STAY(); }

FRAME void heavy(double seconds) { helper(seconds); STAY(); }
FRAME void light(double seconds) { spin(seconds); STAY(); }

FRAME void ping(int depth, double in_heavy, double in_light);
FRAME void pong(int depth, double in_heavy, double in_light) { ping(depth - 1, in_heavy, in_light); STAY(); }
FRAME void ping(int depth, double in_heavy, double in_light) {
    if (depth > 0) {
        pong(depth, in_heavy, in_light);
    } else {
        heavy(in_heavy);
        light(in_light);
    }
    STAY();
}

int main(int argc, char **argv) {
    if (argc > 1) prctl(PR_SET_NAME, argv[1]);
    double in_heavy, in_light;
    for (int depth; scanf("%lf %lf %d", &in_heavy, &in_light, &depth) == 3;) {
        ping(depth, in_heavy, in_light);
        puts("done");
        fflush(stdout);
    }
    return 0;
}
