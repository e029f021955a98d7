/* A service whose requests take known CPU times: argv[1] milliseconds in parse, and 3 in render. For each number on its
 * input it serves so many, resting after each, and answers with its pid. Both stages spin in one helper. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include "../spin.h"

FRAME void parse(double milliseconds) { spin(milliseconds / 1e3); STAY(); }
FRAME void render(void) { spin(3e-3); STAY(); }
FRAME void rest(void) { usleep(4000); STAY(); }

int main(int argc, char **argv) {
    for (int requests; scanf("%d", &requests) == 1;) {
        while (requests-- > 0) {
            parse(atof(argv[1]));
            render();
            rest();
        }
        printf("%d\n", getpid());
        fflush(stdout);
    }
    return argc != 2;
}
