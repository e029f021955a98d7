/* Prints the address of code that it wrote to memory. For each line of input, runs that code and answers. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include "../spin.h"

static const unsigned char COUNT_DOWN[] = {
    0x53,             /* push rbx */
    0x48, 0xff, 0xcf, /* dec rdi */
    0x75, 0xfb,       /* jnz to the dec */
    0x5b, 0xc3,       /* pop rbx; ret */
};

int main(void) {
    void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(memcpy(page, COUNT_DOWN, sizeof COUNT_DOWN), 4096, PROT_READ | PROT_EXEC);
    char line[64];
    do {
        REPEAT_FOR(0.05) ((void (*)(long))page)(500000);
        printf("%lx\n", (unsigned long)page);
        fflush(stdout);
    } while (fgets(line, sizeof line, stdin));
    return 0;
}
