/* A library whose time goes to a function that -DNAME names. Builds differ in nothing else. */
#include "../spin.h"

static FRAME void NAME(double seconds) { spin(seconds); STAY(); }
FRAME void run(double seconds) { NAME(seconds); STAY(); }
