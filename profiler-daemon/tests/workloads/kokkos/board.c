// A program with a board of its own, written from docs/kokkos.md. It gives each burst of work a new trace id.
// For "lent" the sheet is only lent to the thread, and after "wild" the board leads nowhere.
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

static uint64_t owners[8];
static volatile struct { uint64_t stamp; char text[1016]; } sheets[8];
__attribute__((section("profiler_labels"), used)) static volatile struct {
    char magic[8];
    uint64_t lent, buckets;
    volatile void *owners, *sheets;
} board = {"labels/1", 0, 1, owners, sheets};

__attribute__((noinline)) void burn(void) {
    for (clock_t end = clock() + CLOCKS_PER_SEC / 5; clock() < end;)
        for (volatile int turn = 0; turn < 20000; turn++) {}
}

int main(void) {
    char id[64];
    for (uint64_t version = 1; scanf("%63s", id) == 1; puts(""), fflush(stdout)) {
        sheets[5].stamp = version++ << 32;
        owners[5] = strcmp(id, "lent") ? (uint64_t)__builtin_thread_pointer() : 0;
        board.lent = owners[5] ? 0 : (1ull << 32) + 5;
        uint64_t length = sprintf((char *)sheets[5].text, "service=other%ctrace_id=%s", 0, id) + 1;
        sheets[5].stamp = version++ << 32 | (strcmp(id, "long") ? length : 0xffffffff);
        if (!strcmp(id, "wild")) board.sheets = (void *)-4096;
        burn();
    }
}
