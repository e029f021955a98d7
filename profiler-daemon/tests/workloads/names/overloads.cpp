#include "../spin.h"

extern "C" void in_a(), in_b(), in_library();

FRAME void add(int) {
    spin(0.2);
    STAY();
}

FRAME void add(const char *) {
    spin(0.3);
    STAY();
}

int main() {
    add(1);
    add("1");
    in_a();
    in_b();
    in_library();
    STAY();
}
