/* For each line of input, calls a library that is written in Go for a while, and answers. */
#include <dlfcn.h>
#include <stdio.h>
#include "../spin.h"

int main(void) {
    void (*work)(void) = dlsym(dlopen("./library.so", RTLD_NOW), "Work");
    while (getchar() == '\n') {
        REPEAT_FOR(0.2) work();
        puts("done");
        fflush(stdout);
    }
    return 0;
}
