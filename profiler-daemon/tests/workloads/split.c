/* For each number on its input, spends that many seconds, 70% in heavy and 30% in light, and answers with
 * its pid. With argv[1], it does so below that many KiB of stack. */
#include <alloca.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include "spin.h"

FRAME void heavy(double seconds) { spin(0.7 * seconds); STAY(); }
FRAME void light(double seconds) { spin(0.3 * seconds); STAY(); }

int main(int argc, char **argv) {
    size_t bytes = argc > 1 ? atol(argv[1]) * 1024 : 1;
    char *ballast = memset(alloca(bytes), 1, bytes);
    __asm__ volatile("" ::"r"(ballast) : "memory");
    for (double seconds; scanf("%lf", &seconds) == 1;) {
        heavy(seconds);
        light(seconds);
        printf("%d\n", getpid());
        fflush(stdout);
    }
    return 0;
}
