// Two of Boost's fibers take turns. The second is started by the first.
#include <boost/context/fiber.hpp>
#include "../spin.h"

using boost::context::fiber;

FRAME fiber second(fiber &&caller) {
    for (;;) {
        spin(0.02);
        caller = std::move(caller).resume();
    }
}

FRAME fiber first(fiber &&caller) {
    fiber other(second);
    for (int turn = 0; turn < 10; turn++) {
        spin(0.02);
        other = std::move(other).resume();
    }
    return std::move(caller);
}

int main() { fiber(first).resume(); }
