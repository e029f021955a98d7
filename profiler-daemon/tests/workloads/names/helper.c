/* Built several times. Each copy has its own `helper`, which takes SECONDS. */
#include "../spin.h"

static FRAME void helper(void) {
    spin(SECONDS);
    STAY();
}

void ENTRY(void) {
    helper();
    STAY();
}
