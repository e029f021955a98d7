/* Spends a fifth of its time in one stack, and the rest in stacks of DEPTH frames that neither repeat nor compress. */
#include <stdlib.h>
#include "../spin.h"

typedef void Step(int left);
extern Step *const STEPS[1024];

static FRAME void leaf(void) { for (volatile int turn = 0; turn < 30000; turn++) {} }

#define FOUR(each, name) each(name##a) each(name##b) each(name##c) each(name##d)
#define SIXTEEN(each, name) FOUR(each, name##a) FOUR(each, name##b) FOUR(each, name##c) FOUR(each, name##d)
#define SIXTY_FOUR(each, name) SIXTEEN(each, name##a) SIXTEEN(each, name##b) SIXTEEN(each, name##c) SIXTEEN(each, name##d)
#define QUARTER(each, name) \
    SIXTY_FOUR(each, name##a) SIXTY_FOUR(each, name##b) SIXTY_FOUR(each, name##c) SIXTY_FOUR(each, name##d)
#define ALL(each) QUARTER(each, a) QUARTER(each, b) QUARTER(each, c) QUARTER(each, d)

#define DEFINE(name) \
    FRAME void name(int left) { \
        if (left) STEPS[random() % 1024](left - 1); else leaf(); \
        STAY(); \
    }
#define LIST(name) name,
ALL(DEFINE)
Step *const STEPS[1024] = {ALL(LIST)};

FRAME void scattered(void) { REPEAT_FOR(0.04) for (int turn = 0; turn < 3; turn++) aaaaa(DEPTH); }
FRAME void hot(void) { REPEAT_FOR(0.01) for (int turn = 0; turn < 3; turn++) leaf(); }

int main(void) {
    for (;;) { scattered(); hot(); }
}
