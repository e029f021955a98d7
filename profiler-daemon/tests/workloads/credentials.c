/* Obeys each line of its input, and answers with its effective uid: `before` and `after` spin in a function
 * of that name, `become UID` changes user as a server would, and `dumpable 0` or `1` sets that mode. */
#define _GNU_SOURCE
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>
#include "spin.h"

FRAME void before(void) { spin(0.1); STAY(); }
FRAME void after(void) { spin(0.11); STAY(); }

int main(void) {
    for (char line[64]; fgets(line, sizeof line, stdin);) {
        int number;
        if (!strcmp(line, "before\n")) before();
        if (!strcmp(line, "after\n")) after();
        if (sscanf(line, "become %d", &number) == 1 && (setgid(number) || setuid(number))) return 1;
        if (sscanf(line, "dumpable %d", &number) == 1 && prctl(PR_SET_DUMPABLE, number)) return 1;
        printf("%d\n", geteuid());
        fflush(stdout);
    }
    return 0;
}
