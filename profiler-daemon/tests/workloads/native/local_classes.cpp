// Inlined functions that get no linkage name in the debug information, so that their scope has to be looked up.
#include "../spin.h"

#define INLINE __attribute__((always_inline))

namespace shop {
namespace {
struct Shelf {
    struct Row {
        INLINE void count() { spin(0.2); STAY(); }
    };
    INLINE void count() { Row().count(); STAY(); }
};
}
}

int main() {
    shop::Shelf().count();
    STAY();
}
