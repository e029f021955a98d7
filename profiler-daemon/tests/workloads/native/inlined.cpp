// The test finds each line by the comment at its end.
#include "../spin.h"

namespace shop {
template <typename T> struct Till {
    __attribute__((always_inline)) void add(T seconds) {
        spin(seconds); // third
        STAY();
    }
};

__attribute__((always_inline)) inline void scan(double seconds) {
    Till<double>().add(seconds); // second
    STAY();
}

FRAME void checkout(double seconds) {
    scan(seconds); // first
    STAY();
}
}

int main() {
    shop::checkout(0.2);
    STAY();
}
