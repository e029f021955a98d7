/* For each line `FILE SECONDS` on its input, loads that build of plugin.c, runs it and unloads it.
 * For 0 seconds it prints `ready` instead. */
#include <dlfcn.h>
#include <stdio.h>
#include "../spin.h"

int main(void) {
    char path[4096];
    for (double seconds; scanf("%4095s %lf", path, &seconds) == 2;) {
        if (seconds == 0) {
            dprintf(1, "ready\n");
            continue;
        }
        void *library = dlopen(path, RTLD_NOW);
        if (!library) return 1;
        ((void (*)(double))dlsym(library, "run"))(seconds);
        dlclose(library);
    }
    return 0;
}
