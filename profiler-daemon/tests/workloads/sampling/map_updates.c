/* For each number on its input, updates a BPF map of its own for that many seconds, and then answers. */
#include <linux/bpf.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>
#include "../spin.h"

int main(void) {
    static char value[16384];
    int key = 0;
    union bpf_attr create = {.map_type = BPF_MAP_TYPE_HASH, .key_size = 4, .value_size = sizeof value, .max_entries = 1};
    int map = syscall(SYS_bpf, BPF_MAP_CREATE, &create, sizeof create);
    static union bpf_attr update;
    update.map_fd = map, update.key = (long)&key, update.value = (long)value;
    for (double seconds; scanf("%lf", &seconds) == 1;) {
        REPEAT_FOR(seconds) {
            for (int turn = 0; turn < 100; turn++)
                if (syscall(SYS_bpf, BPF_MAP_UPDATE_ELEM, &update, sizeof update)) return 1;
        }
        puts("done");
        fflush(stdout);
    }
    return 0;
}
