// Native code that calls Python back, and native code that Python calls.
#include "../spin.h"

void call_back(void (*callback)(void)) {
    callback();
    STAY();
}

void burn(double seconds) {
    spin(seconds);
    STAY();
}
