/* The native methods of Tour.java. */
#include <jni.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>
#include "../spin.h"

FRAME void call_back(JNIEnv *env, jclass tour) {
    (*env)->CallStaticVoidMethod(env, tour, (*env)->GetStaticMethodID(env, tour, "calledBack", "()V"));
    STAY();
}

JNIEXPORT void JNICALL Java_Tour_throughC(JNIEnv *env, jclass tour) {
    call_back(env, tour);
    STAY();
}

static struct { uint64_t *start, *end; } areas[4096];
static int area_count;

/* The VM's own writable memory: not this thread's stack, and not the other libraries' data. */
static void find_areas(void) {
    char line[1024], previous[1024] = "", rights[8];
    FILE *maps = fopen("/proc/self/maps", "r");
    while (area_count < 4096 && fgets(line, sizeof line, maps)) {
        uintptr_t start, end, here = (uintptr_t)line;
        sscanf(line, "%lx-%lx %7s", &start, &end, rights);
        int is_others = strstr(line, "libjvm") ? 0 : strchr(line, '/') ? !strstr(line, ".jsa") : strstr(previous, ".so") && !strstr(previous, "libjvm");
        if (rights[1] == 'w' && rights[3] == 'p' && !is_others && !strchr(line, '[') && !(start <= here && here < end)) {
            areas[area_count].start = (uint64_t *)start;
            areas[area_count++].end = (uint64_t *)end;
        }
        strcpy(previous, line);
    }
    fclose(maps);
}

/* Overwrites about one used word in `one_in` with noise, a neighbour, its own address or all ones. */
static void scribble(uint64_t seed, unsigned one_in) {
    for (int area = 0; area < area_count; area++) {
        for (uint64_t *word = areas[area].start + 1; word < areas[area].end; word += 1 + seed % one_in) {
            seed = seed * 6364136223846793005u + 1442695040888963407u, seed ^= seed >> 29;
            uint64_t choices[] = {seed, word[-1], (uintptr_t)word, -1};
            if (*word) *word = choices[seed >> 62];
        }
    }
}

static FRAME void spin_alone(void) {
    for (volatile long turn = 0; turn < 20000000; turn++) {}
}

/* Each child has a copy of the VM and of this Java stack. It corrupts its copy, and never runs Java again. */
JNIEXPORT void JNICALL Java_Tour_scribbleInChildren(JNIEnv *env, jclass tour, jint children) {
    find_areas();
    for (int child = 0; child < children; child++) {
        if (syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) == 0) {
            /* Half of them are known to the profiler before the damage, and half after. */
            if (child % 2) spin_alone();
            scribble(child + 1, 16 << child / 4);
            spin_alone();
            syscall(SYS_exit_group, 0);
        }
        wait(NULL);
    }
}
