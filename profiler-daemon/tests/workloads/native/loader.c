/* Carries out its arguments in turn:
 *   load:FILE    loads a build of plugin.c, and prints the address of its `run`
 *   memfd:FILE   the same from a copy that has no path
 *   run          runs it for 0.2 s
 *   close        unloads it
 *   sh:COMMAND   runs a command
 *   forever      prints `ready`, and runs it without end
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>
#include "../spin.h"

static void *library;
static void (*run)(double seconds);

static void load(const char *path) {
    if (!(library = dlopen(path, RTLD_NOW)) || !(run = dlsym(library, "run"))) {
        fprintf(stderr, "%s\n", dlerror());
        exit(1);
    }
    dprintf(1, "%p\n", run);
}

static void load_from_memory(const char *path) {
    char handle[32];
    int copy = memfd_create("plugin", 0);
    sendfile(copy, open(path, O_RDONLY), NULL, 1 << 30);
    sprintf(handle, "/proc/self/fd/%d", copy);
    load(handle);
    close(copy);
}

int main(int argc, char **argv) {
    for (int index = 1; index < argc; index++) {
        const char *step = argv[index];
        if (!strncmp(step, "load:", 5)) load(step + 5);
        else if (!strncmp(step, "memfd:", 6)) load_from_memory(step + 6);
        else if (!strcmp(step, "run")) run(0.2);
        else if (!strcmp(step, "close")) dlclose(library);
        else if (!strcmp(step, "forever")) for (dprintf(1, "ready\n");;) run(1);
        else if (strncmp(step, "sh:", 3) || system(step + 3)) return 1;
    }
    return 0;
}
