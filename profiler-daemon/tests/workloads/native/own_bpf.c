/* Loads a BPF program that is attached to nothing. For each line of input, it has the kernel run that, and answers. */
#include <linux/bpf.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
#include "../spin.h"

enum { LENGTH = 2000 };

int main(void) {
    static struct bpf_insn code[LENGTH] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K, .imm = 3}};
    for (int at = 1; at < LENGTH - 1; at++) code[at] = (struct bpf_insn){.code = BPF_ALU64 | BPF_MUL | BPF_X};
    code[LENGTH - 1].code = BPF_JMP | BPF_EXIT;
    static union bpf_attr load, run;
    load.prog_type = BPF_PROG_TYPE_SOCKET_FILTER, load.insn_cnt = LENGTH, load.insns = (long)code, load.license = (long)"";
    strcpy(load.prog_name, "squares");
    static char packet[64];
    run.test.prog_fd = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof load);
    run.test.data_in = (long)packet, run.test.data_size_in = sizeof packet, run.test.repeat = 1000;
    while (getchar() == '\n') {
        REPEAT_FOR(0.2) {
            if (syscall(SYS_bpf, BPF_PROG_TEST_RUN, &run, sizeof run)) return perror("bpf"), 1;
        }
        puts("done");
        fflush(stdout);
    }
    return 0;
}
