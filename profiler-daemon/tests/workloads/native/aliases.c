/* Spends its time in functions that the C library has several names for. */
#include <fcntl.h>
#include <unistd.h>
#include "../spin.h"

FRAME void read_zeros(void) {
    static char buffer[1 << 20];
    int zeros = open("/dev/zero", O_RDONLY);
    REPEAT_FOR(0.2) if (read(zeros, buffer, sizeof buffer) < 0) return;
}

int main(void) {
    read_zeros();
    STAY();
    return 0;
}
