/* Spends argv[1] seconds below main, outer and inner. */
#include <stdlib.h>
#include "spin.h"

FRAME void inner(double seconds) { spin(seconds); STAY(); }
FRAME void outer(double seconds) { inner(seconds); STAY(); }

int main(int argc, char **argv) {
    outer(argc > 1 ? atof(argv[1]) : 0.4);
    STAY();
    return 0;
}
