/* Runs `count` from a copy of this program whose header names the other architecture, as a translator might map one. */
#include <elf.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>
#include "../spin.h"

extern char __ehdr_start[];
static Elf64_Ehdr file[1 << 12];

FRAME void count(void) { for (volatile int turn = 0; turn < 500000; turn++) {} }

int main(void) {
    ssize_t length = read(open("/proc/self/exe", O_RDONLY), file, sizeof file);
    int copy = open("foreign-copy", O_RDWR | O_CREAT, 0700);
    file->e_machine = file->e_machine == EM_X86_64 ? EM_AARCH64 : EM_X86_64;
    if (write(copy, file, length) != length) return 1;
    char *mapped = mmap(NULL, length, PROT_READ | PROT_EXEC, MAP_PRIVATE, copy, 0);
    REPEAT_FOR(0.3) ((void (*)(void))(mapped + ((char *)count - __ehdr_start)))();
    return 0;
}
