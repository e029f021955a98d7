/* Works below main > outer > middle > inner, after it has done to itself what argv[1] says. */
#define _GNU_SOURCE
#include <linux/perf_event.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>
#include "../spin.h"

extern char __executable_start[], _init[], __etext[];

FRAME void inner(void) { spin(0.02); STAY(); }
FRAME void middle(void) { inner(); STAY(); }
FRAME void outer(void) { for (int turn = 0; turn < 15; turn++) middle(); }

/* As a tracing tool would, but for this process alone. */
static int probe_return(void *function) {
    struct perf_event_attr probe = {
        .size = sizeof probe,
        .config = 1,
        .uprobe_path = (uintptr_t)"/proc/self/exe",
        .probe_offset = (char *)function - __executable_start,
    };
    FILE *source = fopen("/sys/bus/event_source/devices/uprobe/type", "r");
    if (!source || fscanf(source, "%u", &probe.type) != 1) return -1;
    return syscall(SYS_perf_event_open, &probe, 0, -1, -1, 0);
}

/* Databases and Node.js put a copy in the place of their code, to get huge pages. */
static int move_text(void) {
    char *start = (char *)((uintptr_t)_init & ~4095ul);
    size_t bytes = (__etext - start + 4095) & ~4095ul;
    char *copy = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(copy, start, bytes);
    if (mprotect(copy, bytes, PROT_READ | PROT_EXEC)) return -1;
    return mremap(copy, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, start) == start ? 0 : -1;
}

int main(int argc, char **argv) {
    (void)argc;
    int failed = strcmp(argv[1], "probes") ? move_text() : probe_return(middle) < 0 || probe_return(inner) < 0;
    if (failed) return perror(argv[1]), 1;
    getchar();
    outer();
    return puts("done") < 0;
}
