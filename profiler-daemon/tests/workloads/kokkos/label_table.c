// A program with its own label table, written from docs/reference/custom-labels.md. It gives each burst of
// work a new trace id. For "fallback" the thread has no slot of its own, and after "wild" the table leads
// nowhere.
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

static uint64_t owners[8];
static volatile struct { uint64_t header; char text[1016]; } slots[8];
__attribute__((section("profiler_labels"), used)) static volatile struct {
    char magic[8];
    uint64_t fallback, buckets;
    volatile void *owners, *slots;
} table = {"labels/1", 0, 1, owners, slots};

__attribute__((noinline)) void burn(void) {
    for (clock_t end = clock() + CLOCKS_PER_SEC / 5; clock() < end;)
        for (volatile int turn = 0; turn < 20000; turn++) {}
}

int main(void) {
    char id[64];
    for (uint64_t version = 1; scanf("%63s", id) == 1; puts(""), fflush(stdout)) {
        slots[5].header = version++ << 32;
        owners[5] = strcmp(id, "fallback") ? (uint64_t)__builtin_thread_pointer() : 0;
        table.fallback = owners[5] ? 0 : (1ull << 32) + 5;
        uint64_t length = sprintf((char *)slots[5].text, "service=other%ctrace_id=%s", 0, id) + 1;
        slots[5].header = version++ << 32 | (strcmp(id, "long") ? length : 0xffffffff);
        if (!strcmp(id, "wild")) table.slots = (void *)-4096;
        burn();
    }
}
